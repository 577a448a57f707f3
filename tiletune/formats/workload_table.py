"""A table of workloads: a `kernel` column, and a column per field."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from tiletune import bounds
from tiletune.errors import InputError
from tiletune.files import blamed_on
from tiletune.formats.table import Row, read_table
from tiletune.kernels.base import Kernel, Workload

# Remarks, and the columns of our own CSV export that describe a result.
OTHER_COLUMNS = frozenset(
    {"name", "layer", "description", "note", "notes", "comment", "comments", "remark", "remarks"}
    | {"kernel", "device", "config", "evidence", "pinned"}
    | {"time_us", "default_time_us", "spread", "strategy", "trials"}
)


def read_workloads(path: Path, find_kernel: Callable[[str], Kernel]) -> list[Workload]:
    rows = read_table(path, lambda names: "kernel" in names, "a kernel column and one per field")
    if not 0 < len(rows) <= bounds.SWEEP:
        raise InputError(f"{path}: has {len(rows)} workloads; 1 to {bounds.SWEEP} are allowed")
    workloads = []
    for row in rows:
        with blamed_on(f"{path}, line {row.line}"):
            workloads.append(row_workload(row, find_kernel))
    return workloads


def row_workload(
    row: Row, find_kernel: Callable[[str], Kernel], ignored: Collection[str] = ()
) -> Workload:
    """`ignored` names further columns that hold no field, in lower case."""
    if "kernel" not in row.cells:
        raise InputError("the kernel cell is empty")
    kernel = find_kernel(row.cells["kernel"])
    declared = {field.name.lower() for field in kernel.fields}
    return kernel.workload(
        {
            _spelling(name, row): cell
            for name, cell in row.cells.items()
            if name in declared or not (name in OTHER_COLUMNS or name in ignored)
        }
    )


def _spelling(name: str, row: Row) -> str:
    """An expression's inputs are case-sensitive and a header is not, so follow the expression."""
    words = re.findall(r"\w+", row.cells.get("expr", ""))
    return next((word for word in words if word.lower() == name), name)
