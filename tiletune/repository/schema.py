"""The tables, as a list of migrations. docs/formats.md describes them.

A released migration never changes. To change the schema, append one and raise `SCHEMA_VERSION`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tiletune.repository.connection import APPLICATION_ID, schema_version

_SUBJECT: dict[str, Any] = {"device": str, "kernel": str, "workload": str}
_KEY: dict[str, Any] = {"compute": str, "shape": str, "dtype": str}


def _first_tables(db: Database) -> None:
    records = db.create_table(
        "records",
        _SUBJECT
        | {"config": str, "evidence": str, "time_us": float, "default_time_us": float}
        | {"spread": float, "pinned": int, "strategy": str, "trials": int, "made_with": str}
        | {"size_fields": str, "sizes": str, "cell": int, "trial_times": str},
        pk=tuple(_SUBJECT),
        not_null={*_SUBJECT, "config", "evidence", "pinned", "made_with", "size_fields"},
    )
    records.create_index(["cell", "sizes"])
    trials = db.create_table(
        "trials",
        {"id": int, **_SUBJECT, "made_with": str, "command": str, "config": str}
        | {"time_us": float, "failure": str, "repeat": int, "space_size": int},
        pk="id",
    )
    trials.create_index(list(_SUBJECT))
    keys = db.create_table("akg_keys", _SUBJECT | _KEY | {"replaces": str}, pk=(*_SUBJECT, *_KEY))
    keys.create_index(["device", *_KEY])
    db.create_table(
        "akg_entries",
        {"device": str, **_KEY, "depth": int, "value": str, "akg_path": str},
        pk=("device", *_KEY, "depth"),
    )
    db.create_table("misses", _SUBJECT | _KEY | {"times": int}, pk=(*_SUBJECT, *_KEY))
    jobs = db.create_table(
        "jobs",
        {"id": int, "state": str, "device": str, "label": str, "done": int, "total": int}
        | {"detail": str, "error": str, "submitted_at": str, "ended_at": str, "measured": int}
        | {"crashes": int, "digest": str, "results": str},
        pk="id",
    )
    jobs.create_index(["state"])
    # Apart from the job's row, which is rewritten at each step of its progress.
    db.create_table("job_orders", {"id": int, "request": str}, pk="id")


MIGRATIONS: list[Callable[[Database], None]] = [_first_tables]


def migrate(db: Database, path: Path) -> None:
    """Call it with the write lock held, so that of many new processes only one does the work."""
    for version in range(schema_version(db.conn, path), len(MIGRATIONS)):
        MIGRATIONS[version](db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {version + 1}")
