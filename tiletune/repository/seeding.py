"""Reading what `seed` is given: an AKG repository, our JSON export, or another database."""

from collections.abc import Sequence
from pathlib import Path

from tiletune import bounds
from tiletune.errors import InputError, shown, warn
from tiletune.files import blamed_on, read_json
from tiletune.formats.akg.tree import Entry, entries
from tiletune.repository import archive
from tiletune.repository.precedence import Spaces
from tiletune.repository.records import Contents, Record, Seeded
from tiletune.repository.store import Store

_SQLITE_HEADER = b"SQLite format 3\0"
_WARNINGS_SHOWN = 10


def read_seeds(paths: Sequence[Path], device: str, akg_path: str | None) -> Contents:
    """AKG entries go to `device`. Records keep the device they were made for."""
    files = [_read(path, device, akg_path) for path in paths]
    return Contents(
        *([item for part in parts for item in part] for parts in zip(*files, strict=True))
    )


def json_contents(value: object, device: str, akg_path: str | None) -> Contents:
    if isinstance(value, dict) and archive.is_archive(value):
        return archive.from_json(value)
    if isinstance(value, dict) and "op_desc" in value:
        raise InputError("this is a kernel description, not a repository. Give it to tiletune tune")
    seeded = [Seeded(device, entry, akg_path) for entry in entries(value)]
    if seeded and not any(_is_branch(one.entry) for one in seeded):
        raise InputError(
            "not an AKG repository: it has no compute key with shapes and dtypes below it"
        )
    for place, _ in (one.entry for one in seeded):
        if not all(map(archive.is_text, place)):
            raise InputError(f"the key {shown(place)} is not valid Unicode")
    return Contents(seeded=seeded)


def _is_branch(entry: Entry) -> bool:
    """Other tools' files of tilings are objects of objects too, with plain values in them."""
    return len(entry.place) == 3 or isinstance(entry.value, dict)


def warn_of_illegal(records: Sequence[Record], spaces: Spaces) -> None:
    """They are stored all the same: a device file may describe a chip on which they fit."""
    faults = [
        f"{space.workload} on {space.device.name}: {refusal}"
        for record in records
        if (space := spaces.space(record.subject)) and (refusal := space.refusal(record.config))
    ]
    for fault in faults[:_WARNINGS_SHOWN]:
        warn(f"an illegal config will not be served: {fault}")
    if len(faults) > _WARNINGS_SHOWN:
        warn(f"nor will {len(faults) - _WARNINGS_SHOWN} more")


def _read(path: Path, device: str, akg_path: str | None) -> Contents:
    if _is_database(path):
        other = Store(path)
        try:
            return other.contents()
        finally:
            other.close()
    value = read_json(path, bounds.FILE_BYTES)
    with blamed_on(path):
        return json_contents(value, device, akg_path)


def _is_database(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False  # reading it as JSON will name the cause
