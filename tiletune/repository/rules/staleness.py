"""Which parts of a record's `made_with` have changed since.

Only the parts that it names count, so a part that tiletune learns of later outdates nothing. A
part that this machine cannot see counts as unchanged: one that only builds raises no false alarm.
"""

import os
import shutil
from pathlib import Path

from tiletune import digests
from tiletune.kernels.space import Space
from tiletune.repository import format1
from tiletune.repository.records import MEASURE, Record

DECLARED = "declared"
"""The `MEASURE` of a command that the kernel declares, which runs in the kernel's folder."""
FILE, PROGRAM = "file ", "program "
"""In front of a word of the command, as the name of a part."""

_readable: frozenset[str] | None = None


def look_only_at(parts: frozenset[str]) -> None:
    """For a server: its clients write records, and must not learn of its files through them."""
    global _readable
    _readable = parts


def changed(record: Record, space: Space) -> list[str]:
    if record.evidence == "imported":
        return []
    today = kernel_parts(space) if record.evidence == "measured" else model_parts(space)
    if today == record.made_with:
        return []
    return [
        name
        for name, value in record.made_with.items()
        if (today.get(name) or _other_part(name, record, space) or value) != value
    ]


def model_parts(space: Space) -> dict[str, str]:
    return space.model.made_with() if space.model else {}


def kernel_parts(space: Space) -> dict[str, str]:
    """What every measurement of the kernel depends on, however it is taken."""
    maker = space.timer or space.workload.definition.recipe(space.device)
    return maker.made_with() if maker else {}


def _other_part(name: str, record: Record, space: Space) -> str | None:
    if name in format1.PARTS:
        return format1.part_today(name, space)
    if _readable is not None and name not in _readable:
        return None
    if name.startswith(FILE):
        recipe = space.workload.definition.recipe(space.device)
        is_declared = record.made_with.get(MEASURE, "").startswith(DECLARED)
        folder = recipe.folder if recipe and is_declared else Path()
        return digests.of_file(folder / name.removeprefix(FILE))
    # Another machine's shell or Python differs from the one that measured, and is no news.
    if name.startswith(PROGRAM) and record.provenance and "\0" not in name:
        found = record.provenance.host == os.uname().nodename and shutil.which(name[len(PROGRAM) :])
        return digests.of_file(found) if found else None
    return None
