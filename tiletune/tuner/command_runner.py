"""Measuring through the user's own build-and-time command."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiletune.devices import command
from tiletune.devices.base import Device
from tiletune.errors import InputError, unknown
from tiletune.formats.header import Entry, header
from tiletune.kernels import fields
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Space

# Other braces are left alone, for the sake of `${HOME}`, JSON and awk.
_PLACEHOLDER = re.compile(r"\{(?P<literal>\{[A-Za-z_]\w*\})\}|(?<!\$)\{(?P<name>[A-Za-z_]\w*)\}")
_FILES = {"header": "tiletune.h", "plan": "plan.json"}


@dataclass(frozen=True)
class CommandRunner:
    """A `Runner` that can be sent to another process."""

    workload: Workload
    device: Device
    arguments: tuple[str, ...]
    folder: Path | None
    timeout_s: float

    def __call__(self, config: Config) -> float:
        plan = Space.of(self.workload, self.device).plan(config)
        with tempfile.TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True) as scratch:
            paths = self._write_files(Path(scratch), config, plan)
            values = self.values(plan) | paths
            output = command.run(
                [_fill(argument, values) for argument in self.arguments],
                self.timeout_s,
                folder=self.folder,
                environment={f"TILETUNE_{name.upper()}": path for name, path in paths.items()},
            )
        return command.read_time_us(output)

    def values(self, plan: Mapping[str, Any]) -> dict[str, str]:
        """The text of each placeholder, other than the files."""
        scalars = {name: v for name, v in plan.items() if isinstance(v, int | float | str)}
        named = {"device": self.device.name, **self.workload.fields, **scalars}
        return {name: fields.text(value) for name, value in named.items()}

    def _write_files(self, scratch: Path, config: Config, plan: dict[str, Any]) -> dict[str, str]:
        context = {
            "kernel": self.workload.kernel,
            "workload": dict(self.workload.fields),
            "device": self.device.name,
            "config": dict(config),
        }
        entry = Entry(self.workload, self.device.name, plan, ["a trial"])
        (scratch / _FILES["header"]).write_text(header([entry]))
        (scratch / _FILES["plan"]).write_text(json.dumps(context | plan))
        return {name: str(scratch / file) for name, file in _FILES.items()}


def command_runner(space: Space, line: str | None, timeout_s: float) -> CommandRunner | None:
    """The runner for a command line, or without one for the command that the kernel declares."""
    arguments = (
        getattr(space, "measure_command", lambda: None)() if line is None else command.split(line)
    )
    if arguments is None:
        return None
    folder = getattr(space, "measure_folder", lambda: None)() if line is None else None
    runner = CommandRunner(space.workload, space.device, tuple(arguments), folder, timeout_s)
    allowed = [*_FILES, *runner.values(space.plan(space.default()))]
    for argument in arguments:
        for found in _PLACEHOLDER.finditer(argument):
            if found["name"] and found["name"] not in allowed:
                raise InputError(
                    f"measure command: {unknown('placeholder', found['name'], allowed)}. "
                    f"To pass {found[0]} on as it is, write {{{found[0]}}}"
                )
    return runner


def _fill(argument: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: found["literal"] or values[found["name"]], argument)
