"""A user's kernel, as its TOML file declares it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tiletune.devices.base import Device
from tiletune.kernels.base import Kernel, Workload
from tiletune.kernels.fields import Field
from tiletune.kernels.own.expression import Expression
from tiletune.kernels.own.scalars import Scalar

ANY_DEVICE = "default"


class Parameter(NamedTuple):
    values: tuple[Scalar, ...]
    """All of one type."""
    default: Scalar | None
    about: str


@dataclass(frozen=True, eq=False)
class OwnKernel(Kernel):
    name: str
    about: str
    fields: tuple[Field, ...]
    parameters: Mapping[str, Mapping[str, str]]
    declared: Mapping[str, Parameter]
    derived: Mapping[str, Expression]
    constraints: Mapping[str, Expression]
    commands: Mapping[str, tuple[str, ...]]
    folder: Path
    sources: tuple[str, ...]
    """Files, relative to the folder."""

    @property
    def devices(self) -> tuple[str, ...]:
        """The names that have a measure command of their own."""
        return tuple(name for name in self.commands if name != ANY_DEVICE)

    def space_module(self, workload: Workload, device: Device) -> str:
        return "space"

    def command_for(self, device: Device) -> tuple[str, ...] | None:
        names = (device.name.lower(), device.target, ANY_DEVICE)
        return next((self.commands[name] for name in names if name in self.commands), None)
