"""A job's builds: several at once, each config once, and for all sizes where that is safe."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.devices.command import scratch_folder
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config, key_of
from tiletune.tuner import steps
from tiletune.tuner.command_runner import Command
from tiletune.tuner.steps import Compile, Step


class Builder(NamedTuple):
    """One workload's view of the job's builds."""

    builds: "Builds"
    workload: Workload
    step: Step | Compile
    jobs: int
    disturbs: bool
    """No build may run during a timing, since they share the processor."""

    def start(self, config: Config) -> Any:
        """The future of its `Built`."""
        return self.builds.start(self, config)

    def discard(self, config: Config) -> None:
        """So that its next trial builds it again."""
        self.builds.discard(self, config)


class Builds:
    def __init__(self, stack: ExitStack, submit: Callable[..., Any] | None) -> None:
        """`submit` runs a build on a cluster."""
        self._stack, self._submit = stack, submit
        self._own: dict[object, Any] = {}
        self._by_line: dict[object, Any] = {}
        self._stopping = threading.Event()
        self._local: tuple[ThreadPoolExecutor, Path] | None = None

    def start(self, builder: Builder, config: Config) -> Any:
        key, line = (builder.workload, key_of(config)), _line(builder, config)
        if key not in self._own and line in self._by_line:
            self._own[key] = self._follow(self._by_line[line], builder, config)
        elif key not in self._own:
            self._own[key] = self._by_line[line] = self._launch(builder, config)
        return self._own[key]

    def _follow(self, other: Any, builder: Builder, config: Config) -> Future[Any]:
        """Only a build that has ended can tell whether it serves another size too."""
        follower: Future[Any] = Future()

        def copy(source: Any) -> None:
            try:
                follower.set_result(source.result())
            except BaseException as error:
                follower.set_exception(error)

        def choose(source: Any) -> None:
            try:
                if source.exception() is not None or not source.result().fits_any_size:
                    source = self._launch(builder, config)
                source.add_done_callback(copy)
            except BaseException as error:  # as when the job is ending
                follower.set_exception(error)

        other.add_done_callback(choose)
        return follower

    def discard(self, builder: Builder, config: Config) -> None:
        self._own.pop((builder.workload, key_of(config)), None)
        self._by_line.pop(_line(builder, config), None)

    def _launch(self, builder: Builder, config: Config) -> Any:
        if self._submit is not None:
            return self._submit(steps.build_to_send, builder.step, config)
        if self._local is None:
            folder = self._stack.enter_context(scratch_folder())
            self._local = ThreadPoolExecutor(builder.jobs), folder
            self._stack.callback(self._local[0].shutdown, cancel_futures=True)
            self._stack.callback(self._stopping.set)
        threads, folder = self._local
        trial = Path(tempfile.mkdtemp(dir=folder, prefix="trial-"))
        return threads.submit(steps.build, builder.step, config, trial, self._stopping.is_set)


@contextmanager
def open_builds(submit: Callable[..., Any] | None = None) -> Iterator[Builds]:
    """On leaving, the builds that still run are killed, and all results are removed."""
    with ExitStack() as stack:
        yield Builds(stack, submit)


def _line(builder: Builder, config: Config) -> object:
    """Equal for two workloads if their builds are told the same."""
    step = builder.step
    told = (step.line(config), step.folder) if isinstance(step, Command) else builder.workload
    return builder.workload.kernel, key_of(config), told
