"""Opening a database file, making sure that it is ours, and naming what goes wrong with it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tiletune.errors import RepositoryError

APPLICATION_ID = int.from_bytes(b"tile")
SCHEMA_VERSION = 1
# Writers hold the lock for milliseconds, but for a large seed, and dozens may be queueing.
_LOCK_WAIT_S = 300

DAMAGE = (sqlite3.Error, json.JSONDecodeError, UnicodeDecodeError)
"""What reading a damaged file can raise."""


def connect(path: Path, create: bool = False) -> sqlite3.Connection:
    """A connection in autocommit mode.

    The journal stays in SQLite's default mode, since WAL needs side files and fails on network
    drives. Readers ask for write access too, so that they can roll back what a killed writer left;
    SQLite falls back to reading where the file is read-only.
    """
    uri = path.absolute().as_uri()
    if path.is_dir():
        raise RepositoryError(f"{path} is a folder. Name a database file, such as tiletune.db")
    if path.exists():
        _refuse_foreign(path, uri)
    elif not path.absolute().parent.is_dir():
        raise RepositoryError(f"{path}: its folder does not exist")
    return sqlite3.connect(
        f"{uri}?mode={'rwc' if create else 'rw'}",
        uri=True,
        timeout=_LOCK_WAIT_S,
        isolation_level=None,
        check_same_thread=False,
    )


def schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for a file that holds nothing yet."""
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise _foreign(path)
    if version > SCHEMA_VERSION:
        raise RepositoryError(
            f"{path} was written by a newer tiletune (format {version}; this one reads up to "
            f"{SCHEMA_VERSION}). Upgrade tiletune"
        )
    return int(version)


def check_integrity(connection: sqlite3.Connection, path: Path) -> None:
    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise _damaged(path, verdict.splitlines()[-1])


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, OSError) as error:
        raise explained(error, path) from None


def explained(error: Exception, path: Path) -> RepositoryError:
    code = getattr(error, "sqlite_errorname", "")
    if code == "SQLITE_NOTADB":
        return _no_database(path)
    if code == "SQLITE_FULL" or code.startswith("SQLITE_IOERR"):
        return RepositoryError(
            f"{path}: {error}. The disk may be full; what was stored before is safe"
        )
    if code.startswith("SQLITE_READONLY"):
        return RepositoryError(f"{path} or its folder is read-only, so nothing was stored")
    if code.startswith("SQLITE_BUSY"):
        return RepositoryError(f"{path}: another program has held it for over {_LOCK_WAIT_S} s")
    if code.startswith("SQLITE_CANTOPEN") or isinstance(error, OSError):
        return RepositoryError(
            f"{path}: cannot open it ({error}). Check permissions and free space"
        )
    return _damaged(path, error)


def _refuse_foreign(path: Path, uri: str) -> None:
    """Look without locks or recovery, which would already write to another program's file."""
    if path.stat().st_size == 1:  # SQLite would take it for empty
        raise _no_database(path)
    # Without locks, one of our own writers can make the file look torn. The real check follows.
    with suppress(*DAMAGE), closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as peek:
        schema_version(peek, path)
        if peek.execute("PRAGMA page_count").fetchone() == (1,) and Path(f"{path}-wal").exists():
            raise _foreign(path)


def _foreign(path: Path) -> RepositoryError:
    return RepositoryError(f"{path} is another program's database. Name another file with --db")


def _no_database(path: Path) -> RepositoryError:
    return RepositoryError(
        f"{path} is not a SQLite database, or is damaged. "
        "To load a JSON file into a repository, use tiletune seed"
    )


def _damaged(path: Path, cause: object) -> RepositoryError:
    return RepositoryError(
        f"{path} is damaged ({cause}). Restore a copy, or seed a new database from an export"
    )
