"""One distinct workload of a job: how it is timed, and the requests that ask for it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, Self

from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.formats.alias import Alias
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Runner, Space
from tiletune.repository.records import Subject
from tiletune.tuner.command_runner import command_runner
from tiletune.tuner.dependencies import Dependencies, require_sources
from tiletune.tuner.settings import Settings


class Task(NamedTuple):
    space: Space
    requests: Mapping[int, Request]
    """By their positions in the job."""
    runner: Runner | None
    """The user's command or function."""

    @classmethod
    def of(cls, space: Space, requests: Mapping[int, Request], settings: Settings) -> Self:
        measure, timeout_s = settings.measure, settings.timeout_s
        runner = measure if callable(measure) else command_runner(space, measure, timeout_s)
        if runner is None and space.model is None and space.code is None:
            named = " or ".join(space.workload.definition.devices)
            raise InputError(
                f"{space.workload.kernel} on {space.device.name} has no cost model and no measure "
                f"command. Give --measure{f', or --device {named}' if named else ''}"
            )
        require_sources(space)
        return cls(space, requests, runner)

    @property
    def is_measured(self) -> bool:
        return self.runner is not None or self.space.code is not None

    @property
    def subject(self) -> Subject:
        return Subject.of(self.space.workload, self.space.device.name)

    @property
    def aliases(self) -> list[Alias | None]:
        return [request.alias for request in self.requests.values()]

    def dependencies(self, settings: Settings) -> Dependencies:
        line = settings.measure if isinstance(settings.measure, str) else None
        return Dependencies(self.space, line, self.runner)

    def opened(self, timeout_s: float, travels: bool = False) -> AbstractContextManager[Runner]:
        """`travels`: it will be sent to other processes."""
        if self.runner is not None:
            return nullcontext(self.runner)
        if travels:
            return nullcontext(partial(_once, self.space.workload, self.space.device, timeout_s))
        assert self.space.code
        return self.space.code.runner(timeout_s)


def _once(work: Workload, device: Device, timeout_s: float, config: Config) -> float:
    """A device's own runner holds a process, so on a cluster each trial opens its own."""
    with Task(Space.of(work, device), {}, None).opened(timeout_s) as runner:
        return runner(config)
