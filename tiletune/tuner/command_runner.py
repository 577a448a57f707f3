"""Measuring through the user's own build-and-time command."""

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiletune.devices import command
from tiletune.devices.base import Device
from tiletune.errors import TuningError
from tiletune.formats.header import Entry, header
from tiletune.kernels import fields
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Space
from tiletune.tuner import placeholders
from tiletune.tuner.named_files import named_files, start_of

_FILES = {"header": "tiletune.h", "plan": "plan.json"}
_SECRETS = ("TILETUNE_TOKEN", "TILETUNE_READ_TOKEN")
# Dask's nanny sets these in every worker, where they would slow a kernel down or change it.
_SET_BY_WORKERS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"),
)


@dataclass(frozen=True)
class CommandRunner:
    """A `Runner` that can be sent to another process."""

    workload: Workload
    device: Device
    arguments: tuple[str, ...]
    folder: Path | None
    timeout_s: float
    environment: Mapping[str, str | None]
    """What the job's own process has, for the variables that a worker must not change."""

    def __call__(self, config: Config) -> float:
        plan = Space.of(self.workload, self.device).plan(config)
        with tempfile.TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True) as scratch:
            paths = self._write_files(Path(scratch), config, plan)
            files = {f"TILETUNE_{name.upper()}": path for name, path in paths.items()}
            try:
                output = command.run(
                    placeholders.fill(self.arguments, self.values(plan) | paths, plan),
                    self.timeout_s,
                    folder=self.folder,
                    environment={**self.environment, **files},
                )
                return command.read_time_us(output)
            except TuningError as error:
                raise TuningError(f"{error}{self._line_ending_advice()}") from None

    def values(self, plan: Mapping[str, Any]) -> dict[str, str]:
        """The text of each placeholder, other than the files."""
        scalars = {name: v for name, v in plan.items() if isinstance(v, int | float | str | None)}
        named = {"device": self.device.name, **self.workload.fields, **scalars}
        return {name: fields.text(value) for name, value in named.items()}

    def named_files(self) -> dict[str, Path]:
        values = {name: text for name, text in self.values({}).items() if text.isidentifier()}
        return named_files(placeholders.fill(self.arguments, values), self.folder or Path())

    def _line_ending_advice(self) -> str:
        for name, path in self.named_files().items():
            first_line, newline, _ = start_of(path).partition(b"\n")
            is_run_as_script = first_line.startswith(b"#!") or path.suffix.lower() in (".sh", "")
            if is_run_as_script and newline and first_line.endswith(b"\r"):
                script = name.partition(" ")[2]
                return f". {script} has Windows line endings (CRLF); save it with LF"
        return ""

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
    recipe = space.workload.definition.recipe(space.device)
    arguments = (recipe and recipe.measure) if line is None else tuple(command.split(line))
    if not arguments:
        return None
    chosen = (*command.COMPILER_VARIABLES, *(recipe.variables if recipe else ()))
    environment = {name: os.environ.get(name) for name in _SET_BY_WORKERS}
    environment |= {name: os.environ[name] for name in chosen if name in os.environ}
    environment |= dict.fromkeys(_SECRETS)
    folder = recipe.folder if recipe and line is None else None
    runner = CommandRunner(space.workload, space.device, arguments, folder, timeout_s, environment)
    plan = space.plan(space.default())
    values = runner.values(plan)
    placeholders.check_names(arguments, [*_FILES, *values])
    placeholders.fill(arguments, values, plan)
    for name in space.values.keys() & placeholders.names_in(arguments):
        for value in space.values[name]:
            if isinstance(value, str):
                placeholders.fill(arguments, {name: value}, plan)
    return runner
