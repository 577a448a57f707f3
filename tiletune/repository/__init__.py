"""The repository of tuned configs: a SQLite file, a server, or for reading a JSON export."""

import os
import re
from pathlib import Path

from tiletune.errors import InputError, RepositoryError, shown, warn
from tiletune.repository.interface import Repository, Source
from tiletune.repository.sqlite.connection import LOCK_WAIT_S
from tiletune.repository.sqlite.store import Store

_ADDRESS = re.compile(r"(?:(https?):/*)?([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?", re.IGNORECASE)
_HOST = re.compile(r"localhost|\d+\.\d+\.\d+\.\d+")


def open_repository(
    location: str, for_build: bool = False, wait_s: float | None = None
) -> Repository:
    """A build waits little for a server, and remembers its answers. `wait_s` limits every wait,
    for a lock too."""
    if is_url(location):
        from tiletune.repository.http.server import Server

        return Server(location, for_build, wait_s)
    refuse_address(location)
    if is_export(location):
        from tiletune.repository.sqlite.export_file import ExportFile

        return ExportFile(Path(location))
    return Store(Path(location), wait_s or LOCK_WAIT_S)


def stand_in(location: str) -> tuple[Source, str]:
    """What a build falls back on when it cannot read its repository, and the name of that."""
    from tiletune.repository.excerpts import Nothing
    from tiletune.repository.http.snapshot import Snapshot

    if is_url(location) and (chosen := os.environ.get("TILETUNE_SNAPSHOT")):
        try:
            named = open_repository(chosen, for_build=True)
            named.require()
            return named, f"the snapshot {chosen}"
        except (RepositoryError, InputError) as error:
            warn(f"TILETUNE_SNAPSHOT: {error}")
    if is_url(location) and os.path.exists((snapshot := Snapshot(location)).path):  # noqa: PTH110
        return snapshot, "the snapshot of its earlier answers, or else the default config"
    return Nothing(), "the default config"


def is_url(location: str) -> bool:
    return "://" in location


def is_export(location: str) -> bool:
    return location.lower().endswith(".json") and not is_database(Path(location))


def is_database(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False  # reading it will name the cause


def refuse_address(location: str) -> None:
    found = _ADDRESS.fullmatch(location)
    if (
        found
        and (found[1] or found[3] or _HOST.fullmatch(found[2]))
        and not Path(location).exists()
    ):
        url = f"{found[1] or 'http'}://{found[2]}{found[3] or ('' if found[1] else ':8410')}"
        raise InputError(
            f"the repository {shown(location)} looks like a server's address. Write it as {url}"
        )
