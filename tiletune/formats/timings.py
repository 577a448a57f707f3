"""Measured times: a workload table with `time_us`, or the profiler's kernel_details.csv."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tiletune import bounds
from tiletune.devices.ascend.chip import AscendChip
from tiletune.errors import InputError, shown, unknown
from tiletune.files import blamed_on
from tiletune.formats.profiler import is_modelled, profiled_workload
from tiletune.formats.table import Row, positive_number, read_table
from tiletune.formats.workload_table import OTHER_COLUMNS, row_workload
from tiletune.kernels import built_in, fields
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Space

# kernel_details.csv, and op_summary.csv from which it is made
_PROFILER_COLUMNS = {"duration(us)": "type", "task_duration(us)": "op_type"}
_SHORTEST_US, _LONGEST_US = 1e-3, 1e12


class Timing(NamedTuple):
    workload: Workload
    config: Config | None
    """None: unknown, as for a vendor's operator."""
    time_us: float


class Timings(NamedTuple):
    timings: list[Timing]
    skipped: Counter[str]
    """Reason -> rows."""


def read_timings(path: Path, chip: AscendChip) -> Timings:
    """The timings that the chip's models can be held against.

    A mistake in a workload table is an error. A profile holds all that ran, so there a row that
    is none of our workloads is only counted.
    """
    needs = "kernel and time_us columns, or the profiler's Type and Duration(us)"
    rows = read_table(path, _is_header, needs, bounds.FILE_BYTES)
    is_profile = any(name in row.cells for row in rows for name in _PROFILER_COLUMNS)
    if is_profile and not any("input_shapes" in row.cells for row in rows):
        raise InputError(f"{path}: has no Input Shapes. Profile again at Level1 or above")
    found = Timings([], Counter())
    profiled: dict[tuple[str | None, ...], Workload | str] = {}
    for row in rows:
        with blamed_on(f"{path}, line {row.line}"):
            timing = _profile_row(row, chip, profiled) if is_profile else _table_row(row, chip)
        if isinstance(timing, str):
            found.skipped[timing] += 1
        else:
            found.timings.append(timing)
    return found


def modelled_space(work: Workload, chip: AscendChip) -> Space:
    """Raises `InputError` unless the chip can run the workload, and predict its time."""
    space = Space.of(work, chip)
    if space.model is None:
        raise InputError(f"{work.kernel} has no cost model")
    space.default()
    return space


def _is_header(names: Sequence[str]) -> bool:
    pairs = [("kernel", "time_us"), *_PROFILER_COLUMNS.items()]
    return any(first in names and second in names for first, second in pairs)


def _table_row(row: Row, chip: AscendChip) -> Timing | str:
    """The timing, or why the row has none. Our own CSV export has rows of every kind."""
    cells = row.cells
    if "time_us" not in cells:
        return "time_us is empty"
    if cells.get("evidence", "").lower() == "predicted":
        return "the time is predicted, not measured"
    if _chip_name(cells.get("device", chip.name)) != _chip_name(chip.name):
        return f"timed on {shown(cells['device'])}"
    if "kernel" not in cells:
        raise InputError("the kernel cell is empty")
    known = [field.name for field in built_in(cells["kernel"]).fields]
    known += re.findall(r"\w+", cells.get("expr", ""))
    others = cells.keys() - OTHER_COLUMNS - {name.lower() for name in known}
    space = modelled_space(row_workload(row, built_in, others), chip)
    for name in sorted(others - {name.lower() for name in space.parameters}):
        raise unknown("column", name, [*known, *space.parameters, "note"])
    return Timing(space.workload, _config(row, space), _time_us(row, "time_us"))


def _config(row: Row, space: Space) -> Config | None:
    config = {}
    pairs = [pair.partition("=") for pair in re.findall(r"[^,\s]+", row.cells.get("config", ""))]
    cells = {name.lower(): value for name, _, value in pairs} | dict(row.cells)
    for name in space.parameters:
        if name.lower() in cells:
            with blamed_on(name):
                config[name] = fields.integer(cells[name.lower()])
    if (config or pairs) and (refusal := space.refusal(config)):
        raise InputError(f"the config is not legal on {space.device.name}. {refusal}")
    return config or None


def _profile_row(
    row: Row, chip: AscendChip, seen: dict[tuple[str | None, ...], Workload | str]
) -> Timing | str:
    """A model runs the same operators again and again, so `seen` keeps what each was."""
    cells = row.cells
    duration = next((name for name in _PROFILER_COLUMNS if name in cells), None)
    if duration is None or cells[duration].strip("0.").lower() in ("", "n/a"):
        return "no duration"
    operator = cells.get(_PROFILER_COLUMNS[duration], "")
    if not is_modelled(operator):
        return "other operators"
    if "cpu" in cells.get("accelerator_core", cells.get("task_type", "")).lower():
        return "ran on the AI CPU"
    key = (
        operator,
        *(v for name, v in cells.items() if name.startswith(("input", "output", "hf"))),
    )
    if key not in seen:
        try:
            seen[key] = modelled_space(profiled_workload(operator, cells), chip).workload
        except InputError as error:
            seen[key] = f"{operator}: {error}"
    work = seen[key]
    return work if isinstance(work, str) else Timing(work, None, _time_us(row, duration))


def _time_us(row: Row, column: str) -> float:
    with blamed_on(column):
        time_us = positive_number(row.cells[column])
        if not _SHORTEST_US <= time_us <= _LONGEST_US:
            raise InputError(f"{time_us:g} is not from {_SHORTEST_US:g} to {_LONGEST_US:g} us")
    return time_us


def _chip_name(name: str) -> str:
    return name.lower().removeprefix("ascend").strip(" -_")
