"""Writing the SQLite repository. Each method is one transaction."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlite_utils import Database

from tiletune.kernels.base import canonical_json
from tiletune.repository import cells, connection, rows, schema
from tiletune.repository.records import Contents, KeyLink, Miss, Record, Run, Seeded, Subject, Trial

Wins = Callable[[Record, Record], bool]
"""Whether a new record takes the place of the stored one."""

# Enough to rank a neighbour's configs, and few enough to read within a lookup.
_SUMMARY_CONFIGS = 100


class Merged(NamedTuple):
    added: int
    replaced: int
    kept: int
    """Records that the repository had already, or had better."""
    entries: int
    entries_changed: int
    """Seeded AKG entries that took the place of different ones."""


class Writer:
    def __init__(self, path: Path) -> None:
        self.path = path
        with connection.translated(path):
            opened = connection.connect(path, create=True)
            version = connection.schema_version(opened, path)
            connection.check_integrity(opened, path)
            self.db = Database(opened, execute_plugins=False)
        if version < len(schema.MIGRATIONS):
            with self.transaction():
                schema.migrate(self.db, path)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes the write lock first: SQLite will not wait for it once a read has begun."""
        with connection.translated(self.path):
            self.db.conn.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.db.conn.commit()
            finally:
                self.db.conn.rollback()

    def put(self, record: Record, wins: Wins, links: Iterable[KeyLink] = ()) -> None:
        with self.transaction():
            stored = self._record(record.subject)
            if stored is None or wins(record, stored):
                self._insert("records", [self._record_row(record)])
            self._link(links)

    def overwrite(self, record: Record, links: Sequence[KeyLink]) -> None:
        self.put(record, lambda new, stored: True, links)

    def link(self, links: Iterable[KeyLink]) -> None:
        with self.transaction():
            self._link(links)

    def add_trials(self, run: Run) -> None:
        with self.transaction():
            self._insert("trials", _trial_rows(run, run.trials))

    def forget(self, subjects: Iterable[Subject]) -> int:
        """Drops records with their trials and keys, and says how many there were."""
        count = 0
        with self.transaction():
            for subject in subjects:
                count += self._delete("records", subject)
                self._delete("trials", subject)
                self._delete("akg_keys", subject)
        return count

    def forget_seeded(self, device: str) -> int:
        with self.transaction():
            return self.db.execute("DELETE FROM akg_entries WHERE device = ?", [device]).rowcount

    def log_misses(self, misses: Iterable[Miss]) -> None:
        with self.transaction():
            self._count_misses(misses, "times + excluded.times")

    def clear_misses(self, misses: Iterable[Miss]) -> None:
        with self.transaction():
            for miss in misses:
                self.db.execute(
                    f"DELETE FROM misses WHERE ({rows.SUBJECT}, compute, shape, dtype) "
                    "= (?, ?, ?, ?, ?, ?)",
                    _miss_values(miss)[:-1],
                )

    def merge(self, contents: Contents, wins: Wins) -> Merged:
        """All or nothing. Merging the same contents again changes nothing."""
        with self.transaction():
            for run in contents.runs:
                self._merge_run(run)
            outcomes = self._merge_records(contents.records, wins)
            self._link(contents.akg_keys)
            self._count_misses(contents.misses, "max(times, excluded.times)")
            changed = self._merge_seeded(contents.seeded)
        added, replaced, kept = outcomes["added"], outcomes["replaced"], outcomes["kept"]
        return Merged(added, replaced, kept, len(contents.seeded), changed)

    def _merge_records(self, records: Iterable[Record], wins: Wins) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        winners: dict[Subject, Record] = {}
        for record in records:
            stored = winners.get(record.subject) or self._record(record.subject)
            if stored is None or (record != stored and wins(record, stored)):
                winners[record.subject] = record
                outcomes["added" if stored is None else "replaced"] += 1
            else:
                outcomes["kept"] += 1
        self._insert("records", map(self._record_row, winners.values()))
        return outcomes

    def _merge_run(self, run: Run) -> None:
        """Two runs of one job are not spliced, since repeats compare only within their rounds."""
        stored = self._trials(
            run.subject, "made_with = ? AND command = ?", run.made_with, run.command
        )
        if list(run.trials[: len(stored)]) == stored:
            new = run.trials[len(stored) :]
        else:
            tried = {canonical_json(dict(trial.config)) for trial in stored}
            firsts = (trial for trial in run.trials if trial.repeat == 0)
            new = [trial for trial in firsts if canonical_json(dict(trial.config)) not in tried]
        self._insert("trials", _trial_rows(run, new))

    def _merge_seeded(self, seeded: Sequence[Seeded]) -> int:
        new = list(map(_seeded_row, seeded))
        differs = (
            "SELECT count(*) FROM akg_entries WHERE value != :value AND "
            "(device, compute, shape, dtype, depth) = (:device, :compute, :shape, :dtype, :depth)"
        )
        changed = sum(self.db.conn.execute(differs, row).fetchone()[0] for row in new)
        self._insert("akg_entries", new)
        return int(changed)

    def _link(self, links: Iterable[KeyLink]) -> None:
        self.db.conn.executemany(
            f"INSERT INTO akg_keys ({rows.KEY_LINK}) VALUES (?, ?, ?, ?, ?, ?, ?) "
            f"ON CONFLICT ({rows.SUBJECT}, compute, shape, dtype) "
            "DO UPDATE SET replaces = coalesce(excluded.replaces, replaces)",
            ((*link.subject, *link.key, link.replaces) for link in links),
        )

    def _count_misses(self, misses: Iterable[Miss], new_count: str) -> None:
        self.db.conn.executemany(
            f"INSERT INTO misses ({rows.MISS}) VALUES (?, ?, ?, ?, ?, ?, ?) "
            f"ON CONFLICT ({rows.SUBJECT}, compute, shape, dtype) "
            f"DO UPDATE SET times = {new_count}",
            map(_miss_values, misses),
        )

    def _record(self, subject: Subject) -> Record | None:
        sql = f"SELECT {rows.RECORD} FROM records WHERE {rows.IS_SUBJECT}"
        row = self.db.conn.execute(sql, subject).fetchone()
        return None if row is None else rows.record(subject, row)

    def _trials(self, subject: Subject, condition: str, *values: str) -> list[Trial]:
        sql = f"SELECT {rows.TRIAL} FROM trials WHERE {rows.IS_SUBJECT} AND {condition} ORDER BY id"
        return list(map(rows.trial, self.db.execute(sql, (*subject, *values))))

    def _record_row(self, record: Record) -> dict[str, Any]:
        place = cells.place(record.subject, record.size_fields)
        row = record.subject._asdict() | record._asdict()
        del row["subject"]
        measured = record.evidence == "measured"
        trials = self._trials(record.subject, "made_with = ?", record.made_with) if measured else []
        return row | {
            "config": json.dumps(dict(record.config), separators=(",", ":")),
            "size_fields": " ".join(record.size_fields),
            "sizes": place.text,
            "cell": place.cell,
            "trial_times": _summary(trials) if trials else None,
        }

    def _insert(self, table: str, new: Iterable[Mapping[str, Any]]) -> None:
        self.db.table(table).insert_all(map(dict, new), replace=True)

    def _delete(self, table: str, subject: Subject) -> int:
        return self.db.execute(f"DELETE FROM {table} WHERE {rows.IS_SUBJECT}", subject).rowcount


def _summary(trials: Sequence[Trial]) -> str:
    """The median time of the fastest configs, and of the first one tried, which is the default."""
    samples: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        times = samples[canonical_json(dict(trial.config))]
        times += [] if trial.time_us is None else [trial.time_us]
    medians = {config: statistics.median(ts) if ts else None for config, ts in samples.items()}
    ranked = sorted(medians, key=lambda config: (medians[config] is None, medians[config], config))
    kept = [*ranked[:_SUMMARY_CONFIGS], next(iter(medians))]
    return json.dumps({config: medians[config] for config in kept}, separators=(",", ":"))


def _trial_rows(run: Run, trials: Iterable[Trial]) -> Iterator[dict[str, Any]]:
    shared = run.subject._asdict() | {"made_with": run.made_with, "command": run.command}
    for trial in trials:
        yield shared | trial._asdict() | {"config": json.dumps(dict(trial.config))}


def _seeded_row(seeded: Seeded) -> dict[str, Any]:
    place, value = seeded.entry
    row = dict(zip(("compute", "shape", "dtype"), (*place, "", ""), strict=False))
    return row | {
        "device": seeded.device,
        "depth": len(place),
        "value": canonical_json(value),
        "akg_path": seeded.akg_path,
    }


def _miss_values(miss: Miss) -> tuple[Any, ...]:
    key = miss.akg_key or ("", "", "")
    return (miss.device, miss.kernel, canonical_json(miss.fields), *key, miss.times)
