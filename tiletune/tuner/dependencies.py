"""What one workload's measurements depend on, as the named parts of `made_with`."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tiletune import digests
from tiletune.devices.command import COMPILER_VARIABLES
from tiletune.errors import InputError, shown
from tiletune.kernels.space import Runner, Space
from tiletune.repository import format1
from tiletune.repository.records import MEASURE, RESUMES, Parts
from tiletune.repository.rules.staleness import DECLARED, kernel_parts
from tiletune.tuner.command_runner import CommandRunner
from tiletune.tuner.function_parts import FunctionParts, plain_text
from tiletune.tuner.named_files import is_binary


class Dependencies:
    """A binary or a value that the trials themselves change is their output, and is dropped."""

    def __init__(self, space: Space, line: str | None, runner: Runner | None) -> None:
        self._space = space
        self.command = digests.of_text(line) if line else ""
        self.parts = kernel_parts(space) | {MEASURE: "built in", "variables": _variables(space)}
        self._watched: dict[str, tuple[Callable[[], object], object]] = {}
        if isinstance(runner, CommandRunner):
            self.parts[MEASURE] = f"command {self.command}" if line else DECLARED
            for name, path in runner.named_files().items():
                self.parts[name] = digests.of_file(path) or "unreadable"
                if is_binary(path):
                    self._watch(name, partial(_stamp, path))
        elif runner is not None:
            function = FunctionParts(runner)
            self.parts[MEASURE] = f"function {function.code}"
            for name, read in function.values.items():
                self.parts[f"value {name}"] = self._watch(f"value {name}", partial(_digest, read))

    def allows(self, stored: Parts) -> bool:
        """Whether results that were made with `stored` still hold."""
        return all(self._today(name) == v for name, v in stored.items() if name != RESUMES)

    def drop_outputs(self, earlier: Parts | None = None) -> None:
        """Those that have changed since the job began, or that an earlier job found to change."""
        for name, (read, first) in list(self._watched.items()):
            if read() != first if earlier is None else name not in earlier:
                del self._watched[name], self.parts[name]

    def _today(self, name: str) -> str | None:
        return (
            format1.part_today(name, self._space) if name in format1.PARTS else self.parts.get(name)
        )

    def _watch(self, name: str, read: Callable[[], str]) -> str:
        self._watched[name] = read, (first := read())
        return first


def require_sources(space: Space) -> None:
    """A machine that only builds may lack them, and one that measures may not."""
    recipe = space.workload.definition.recipe(space.device)
    found: Mapping[str, list[str]] = recipe.source_files() if recipe else {}
    for pattern, names in found.items():
        if recipe and not names:
            kernel = space.workload.kernel
            raise InputError(
                f"{kernel}: sources: no file matches {shown(pattern)} in {recipe.folder}"
            )


def _variables(space: Space) -> str:
    """Digests, since a flag may hold a secret."""
    recipe = space.workload.definition.recipe(space.device)
    names = sorted({*COMPILER_VARIABLES, *(recipe.variables if recipe else ())})
    return " ".join(f"{n}={digests.of_text(v)[:6]}" for n in names if (v := os.environ.get(n)))


def _stamp(path: Path) -> str:
    try:
        return str(digests.stamp(path.stat()))
    except OSError:
        return "missing"


def _digest(read: Callable[[], object]) -> str:
    return digests.of_text(str(plain_text(read())))
