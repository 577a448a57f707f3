"""The two steps of a trial, building and timing, as commands, functions or our own code."""

import inspect
import io
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.kernels.configs import Config
from tiletune.kernels.space import Timer
from tiletune.tuner.command_runner import Command

Step = Command | Callable[..., Any]


class Built(NamedTuple):
    folder: Path | bytes
    """Its trial folder, or on a cluster that folder as an archive."""
    value: Any = None
    """What a build function returned."""
    fits_any_size: bool = False


class Compile(NamedTuple):
    """The build of a space's own timer, whose result goes to a compile cache."""

    timer: Timer
    timeout_s: float


def build(
    step: Step | Compile, config: Config, folder: Path, should_stop: Callable[[], bool] = bool
) -> Built:
    if isinstance(step, Compile):
        step.timer.prepare(config, step.timeout_s, should_stop)
        return Built(folder)
    if isinstance(step, Command):
        return Built(folder, folder, step.build(config, folder, should_stop))
    return Built(folder, step(dict(config), folder) if _takes_two(step) else step(dict(config)))


def run(step: Step, built: Built, config: Config) -> Any:
    """A function with a second parameter gets what the build returned, or a command's folder."""
    if isinstance(built.folder, bytes):
        with tempfile.TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True) as folder:
            with tarfile.open(fileobj=io.BytesIO(built.folder)) as archive:
                archive.extraction_filter = lambda member, path: member  # our own worker made it
                archive.extractall(folder)
            return run(step, Built(Path(folder), Path(folder)), config)
    if isinstance(step, Command):
        return step(config, built.folder)
    return step(config, built.value) if _takes_two(step) else step(config)


def build_to_send(step: Step | Compile, config: Config) -> Built:
    """On a cluster's worker, since another may time it."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True) as folder:
        built = build(step, config, Path(folder))
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder, ".")
    return Built(packed.getvalue(), None, built.fits_any_size)


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in without a signature
        pass
    return False
