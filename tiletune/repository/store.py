"""Reading the SQLite repository. A file that does not exist reads as empty."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tiletune.errors import RepositoryError, warn
from tiletune.formats.akg.key import Key
from tiletune.repository import connection, rows
from tiletune.repository.records import Contents, KeyLink, Miss, Record, Run, Seeded, Subject

if TYPE_CHECKING:
    from tiletune.repository.interface import Asked, Source
    from tiletune.repository.jobs import JobQueue
    from tiletune.repository.writer import Writer

_NO_KEY = Key("", "", "")
# One statement, since taking SQLite's lock costs as much as the look-up itself.
_FIND = f"""
    SELECT {rows.RECORD}, EXISTS (
        SELECT 1 FROM akg_entries WHERE device = ?1 AND compute = ?4 AND shape IN (?5, 'metadata')
    ) FROM (SELECT 1) LEFT JOIN records ON device = ?1 AND kernel = ?2 AND workload = ?3
"""
# From each of the nearest cells that hold records, the few that sort next to the asked sizes.
_AROUND = """
    WITH filled(cell) AS (
        SELECT ?1 + value FROM json_each(?2)
        WHERE EXISTS (SELECT 1 FROM records WHERE cell = ?1 + value) LIMIT 24
    )
    SELECT records.sizes, records.rowid FROM filled CROSS JOIN records WHERE records.rowid IN (
        SELECT rowid FROM records WHERE cell = filled.cell AND sizes >= ?3 ORDER BY sizes LIMIT 3
    ) UNION ALL
    SELECT records.sizes, records.rowid FROM filled CROSS JOIN records WHERE records.rowid IN (
        SELECT rowid FROM records WHERE cell = filled.cell AND sizes < ?3
        ORDER BY sizes DESC LIMIT 3
    )
"""


class Nearby(NamedTuple):
    record: Record
    sizes: Sequence[int]
    trial_times: str | None
    """JSON: each measured config, as text, and its time."""


class _Opened(threading.local):
    connection: sqlite3.Connection | None = None
    identity: tuple[int, int, int] | None = None
    writer: "Writer | None" = None


class Store:
    """Safe to share between threads, and across a fork: each gets its own connection."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._file = str(self.path)
        self._opened = _Opened()

    def close(self) -> None:
        opened, self._opened = self._opened, _Opened()
        if opened.connection is not None:
            opened.connection.close()
        if opened.writer is not None:
            opened.writer.close()

    def reader(self, asked: "Asked" = (), neighbours: bool = True) -> "Store":
        return self

    def stand_in(self) -> tuple["Source", str]:
        from tiletune.repository.defaults import Defaults

        return Defaults(), "the default config"

    def jobs(self) -> "JobQueue":
        from tiletune.repository.jobs import JobQueue

        return JobQueue(self)

    def writer(self) -> "Writer":
        """Creates the database if need be."""
        from tiletune.repository.writer import Writer

        if self._connection() is None or self._opened.writer is None:
            self._opened.writer = Writer(self.path)
        return self._opened.writer

    def require(self) -> None:
        """For commands that would do harm by taking a mistyped path for an empty repository."""
        with connection.translated(self.path):
            if self._connection() is None:
                raise RepositoryError(f"{self.path}: no repository is there. Tune or seed first")

    def devices(self) -> list[str]:
        found = self.select("SELECT device FROM records UNION SELECT device FROM akg_entries")
        return [device for (device,) in found]

    def seeded_devices(self) -> list[str]:
        return [device for (device,) in self.select("SELECT DISTINCT device FROM akg_entries")]

    def log_misses(self, misses: Sequence[Miss]) -> None:
        """A build goes on whether or not this works."""
        try:
            if misses:
                self.writer().log_misses(misses)
        except RepositoryError as error:
            warn(f"the miss was not logged: {error}")

    def find(self, subject: Subject, key: Key | None = None) -> tuple[Record | None, bool]:
        """The record, and whether anything may have been seeded for `key`."""
        found = self.select(_FIND, (*subject, *(key or _NO_KEY)[:2]))
        if not found:
            return None, False
        *row, seeded = found[0]
        try:
            return None if row[0] is None else rows.record(subject, row), bool(seeded)
        except connection.DAMAGE as error:
            raise connection.explained(error, self.path) from None

    def nearby(
        self, subject: Subject, size_fields: Sequence[str], most: int, reach: float
    ) -> tuple[Sequence[int], list[Nearby]]:
        """The subject's sizes, and the records of its family within `reach`, nearest first."""
        from tiletune.repository import cells

        place = cells.place(subject, size_fields)
        with self.snapshot():
            around = self.select(_AROUND, (place.cell, cells.offsets(len(place.sizes)), place.text))
            sized = [(tuple(map(int, text.split())), rowid) for text, rowid in around]
            ranked = sorted((cells.distance(place.sizes, s), s, rowid) for s, rowid in sized)
            found = []
            for distance, sizes, rowid in ranked[:most]:
                if distance <= reach:
                    ((times, *row),) = self.select(
                        f"SELECT trial_times, {rows.SUBJECT}, {rows.RECORD} "
                        "FROM records WHERE rowid = ?",
                        (rowid,),
                    )
                    found.append(Nearby(rows.whole_record(row), sizes, times))
        return place.sizes, found

    def records(self, device: str | None = None, kernel: str | None = None) -> list[Record]:
        with self.snapshot(checked=True):
            found = self.select(
                f"SELECT {rows.SUBJECT}, {rows.RECORD} FROM records "
                "WHERE device = coalesce(?, device) AND kernel = coalesce(?, kernel) "
                f"ORDER BY {rows.SUBJECT}",
                (device, kernel),
            )
            return list(map(rows.whole_record, found))

    def runs(self, subject: Subject | None = None) -> list[Run]:
        with self.snapshot():
            found = self.select(
                f"SELECT {rows.SUBJECT}, made_with, command, {rows.TRIAL} FROM trials "
                f"WHERE {rows.IS_SUBJECT if subject else 1} "
                f"ORDER BY {rows.SUBJECT}, made_with, command, id",
                subject or (),
            )
            return [
                Run(Subject(*name[:3]), name[3], name[4], [rows.trial(row[5:]) for row in run])
                for name, run in groupby(found, key=lambda row: row[:5])
            ]

    def akg_contents(self, device: str, key: Key) -> Contents:
        """The seeded entries and the records that decide what AKG finds under one key."""
        with self.snapshot():
            seeded = self.select(
                f"SELECT {rows.SEEDED} FROM akg_entries "
                "WHERE device = ? AND compute = ? AND shape IN (?, 'metadata', 'any_shape')",
                (device, key.compute, key.shape),
            )
            links = self._key_links(
                "device = ? AND (compute, shape, dtype) = (?, ?, ?)", device, *key
            )
            records = [record for link in links if (record := self.find(link.subject)[0])]
            return Contents(records, links, seeded=list(map(rows.seeded, seeded)))

    def key_links(self, subject: Subject) -> list[KeyLink]:
        return self._key_links(rows.IS_SUBJECT, *subject)

    def seeded(self, device: str | None = None) -> list[Seeded]:
        with self.snapshot():
            found = self.select(
                f"SELECT {rows.SEEDED} FROM akg_entries WHERE device = coalesce(?, device) "
                "ORDER BY device, compute, shape, dtype, depth",
                (device,),
            )
            return list(map(rows.seeded, found))

    def misses(self, device: str | None = None) -> list[Miss]:
        """The most frequent first."""
        with self.snapshot():
            found = self.select(
                f"SELECT {rows.MISS} FROM misses WHERE device = coalesce(?, device) "
                f"ORDER BY times DESC, {rows.MISS}",
                (device,),
            )
            return list(map(rows.miss, found))

    def contents(self, device: str | None = None) -> Contents:
        with self.snapshot():
            return Contents(
                self.records(device),
                self._key_links("device = coalesce(?, device)", device),
                [run for run in self.runs() if device in (None, run.subject.device)],
                self.seeded(device),
                self.misses(device),
            )

    def count(self, table: Literal["records", "misses"]) -> int:
        found = self.select(f"SELECT count(*) FROM {table}")
        return int(found[0][0]) if found else 0

    def copy_to(self, path: Path) -> None:
        with connection.translated(self.path), closing(sqlite3.connect(path)) as copy:
            if opened := self._connection():
                copy.execute("PRAGMA synchronous = OFF")
                opened.backup(copy)

    def select(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            opened = self._connection()
            return [] if opened is None else opened.execute(sql, parameters).fetchall()
        except (*connection.DAMAGE, OSError) as error:
            raise connection.explained(error, self.path) from None

    @contextmanager
    def snapshot(self, checked: bool = False) -> Iterator[None]:
        """Several reads that see one state. Damage could hide rows from a scan: check for it."""
        with connection.translated(self.path):
            opened = self._connection()
            if opened is None:
                yield
                return
            outermost = not opened.in_transaction
            if outermost:
                opened.execute("BEGIN")
            try:
                if checked:
                    connection.check_integrity(opened, self.path)
                yield
            finally:
                if outermost:
                    opened.rollback()

    def _key_links(self, condition: str, *values: object) -> list[KeyLink]:
        found = self.select(
            f"SELECT {rows.KEY_LINK} FROM akg_keys WHERE {condition} ORDER BY {rows.KEY_LINK}",
            values,
        )
        return list(map(rows.key_link, found))

    def _connection(self) -> sqlite3.Connection | None:
        """Follows the path: the file may appear, vanish or be swapped for another at any time."""
        opened = self._opened
        if opened.connection is not None and opened.connection.in_transaction:
            return opened.connection
        try:
            status = os.stat(self._file)  # noqa: PTH116 (pathlib would double a lookup's cost)
        except (FileNotFoundError, NotADirectoryError):
            return None
        identity = (status.st_dev, status.st_ino, os.getpid())
        if identity != opened.identity:
            opened.writer = None
            opened.connection = self._open()
            opened.identity = identity if opened.connection else None
        return opened.connection

    def _open(self) -> sqlite3.Connection | None:
        with connection.translated(self.path):
            opened = connection.connect(self.path)
            version = connection.schema_version(opened, self.path)
            if version == 0:
                opened.close()
                return None
            if version < connection.SCHEMA_VERSION:
                from tiletune.repository.writer import Writer

                Writer(self.path).close()
            opened.execute("PRAGMA query_only = ON")
            return opened
