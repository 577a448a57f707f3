"""Values as rows of the tables, and back. A row that makes no sense raises `ValueError`."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tiletune import typed
from tiletune.formats.alias import Entry, Key, Seeded
from tiletune.formats.request import Use
from tiletune.kernels.base import canonical_json
from tiletune.repository.records import (
    EVIDENCE,
    KeyLink,
    Miss,
    Parts,
    Provenance,
    Record,
    Run,
    Subject,
    Trial,
)

Row = Sequence[Any]

SUBJECT = "device, kernel, workload"
IS_SUBJECT = "device = ? AND kernel = ? AND workload = ?"
KEY = "compute, shape, dtype"
RECORD = ", ".join(Record._fields[1:])
TRIAL = ", ".join(Trial._fields)
LINK = f"{SUBJECT}, {KEY}, replaces"
SEEDED = f"device, {KEY}, depth, value, akg_path"
MISS = f"{SUBJECT}, {KEY}, times, details"

_NO_KEY = ("", "", "")
_NUMBERS = {float, type(None)}
_VALUES = {int, float, bool, str, type(None)}
_compact = json.JSONEncoder(separators=(",", ":")).encode


def record(subject: Subject, row: Row) -> Record:
    sizes, config, evidence, time_us, default_us, spread, pinned, strategy, trials, *more = row
    made_with, provenance, uses, covers = more
    if evidence not in EVIDENCE or not _NUMBERS.issuperset(
        map(type, (time_us, default_us, spread))
    ):
        raise ValueError(f"the record of {subject.kernel} {subject.workload} is malformed")
    if covers is not None:
        from tiletune.repository.mapping import read_record

        covers = read_record(subject, json.loads(covers))
    return Record(
        subject,
        tuple(sizes.split()),
        _config(config),
        evidence,
        time_us,
        default_us,
        spread,
        bool(pinned),
        strategy,
        trials,
        _parts(made_with),
        provenance and _provenance(provenance),
        _uses(uses) if uses else (),
        covers,
    )


def whole_record(row: Row) -> Record:
    found = record(subject(row), row[3:])
    if not found.subject.fields.keys() >= set(found.size_fields):
        raise ValueError(f"the record of {row[1]} {row[2]} lacks one of its sizes")
    typed.read("strategy", str | None, found.strategy)
    typed.read("trials", int | None, found.trials)
    if min(found.time_us or 1, found.default_time_us or 1) < 0:
        raise ValueError(f"the record of {row[1]} {row[2]} has a negative time")
    return found


def record_with_times(row: Row) -> tuple[Record, str | None]:
    """With its `trial_times`, which follow it."""
    return record(Subject(*row[:3]), row[3:-1]), row[-1] and _times(row[-1])


def record_row(record: Record) -> list[Any]:
    """For the columns `SUBJECT, RECORD`."""
    from tiletune.repository.mapping import fields_json

    values = fields_json(record) | {"size_fields": " ".join(record.size_fields)}
    values |= {"made_with": canonical_json(values["made_with"]), "uses": values["uses"] or None}
    return [
        *record.subject,
        *(_compact(v) if isinstance(v, dict | list) else v for v in values.values()),
    ]


def subject(row: Row) -> Subject:
    if not all(isinstance(one, str) for one in row[:3]) or not row[2].startswith("{"):
        raise ValueError(f"{row[:3]!r} names no workload")
    json.loads(row[2])
    return Subject(*row[:3])


def run(row: Row) -> Run:
    """Without its trials."""
    return Run(subject(row), _parts(row[3]), typed.read("command", str, row[4]))


def trial(row: Row) -> Trial:
    config, time_us, failure, repeat, size, date = row
    kinds = type(repeat), type(size), type(failure or ""), type(date or "")
    if type(time_us) not in _NUMBERS or kinds != (int, int, str, str):
        raise ValueError(f"a trial of {config} is malformed")
    return Trial(_config(config), time_us, failure, repeat, size, date)


def trial_row(run: Run, trial: Trial) -> list[Any]:
    """For the columns `SUBJECT, made_with, command, TRIAL`."""
    origin = canonical_json(dict(run.made_with)), run.command
    return [*run.subject, *origin, json.dumps(dict(trial.config)), *trial[1:]]


def link(row: Row) -> KeyLink:
    return KeyLink(subject(row), _key(row[3:6]), typed.read("replaces", str | None, row[6]))


def seeded(row: Row) -> Seeded:
    device, *place, depth, value, akg_path = row
    entry = Entry(tuple(_key(place)[:depth]), json.loads(value, parse_constant=lambda _: None))
    return typed.read_fields(Seeded, {"device": device, "entry": entry, "akg_path": akg_path})


def seeded_row(one: Seeded) -> list[Any]:
    place, value = one.entry
    return [one.device, *(*place, "", "")[:3], len(place), canonical_json(value), one.akg_path]


def miss(row: Row) -> Miss:
    key, times = _key(row[3:6]), typed.read("times", int, row[6])
    return Miss(subject(row), key if key.compute else None, times, row[7] and json.loads(row[7]))


def miss_row(miss: Miss) -> list[Any]:
    details = miss.details and canonical_json(miss.details)
    return [*miss.subject, *(miss.akg_key or _NO_KEY), miss.times, details or None]


@lru_cache(maxsize=1024)
def configs(text: str) -> list[dict[str, Any]]:
    """From JSON objects with commas between."""
    return [_checked(config) for config in json.loads(f"[{text}]")]


@lru_cache(maxsize=256)
def _times(text: str) -> str:
    if not _NUMBERS.issuperset(map(type, json.loads(text).values())):
        raise ValueError("trial_times is malformed")
    return text


def _key(row: Row) -> Key:
    return Key(*typed.read("key", list[str], row))


def _config(text: str) -> dict[str, Any]:
    return _checked(json.loads(text))


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    if not _VALUES.issuperset(map(type, config.values())):
        raise ValueError(f"{config} is no config")
    return config


@lru_cache(maxsize=256)
def _parts(text: str) -> Parts:
    parts: Parts = typed.read("made_with", Parts, json.loads(text))
    return parts


@lru_cache(maxsize=4096)
def _provenance(text: str) -> Provenance:
    return typed.read_fields(Provenance, json.loads(text))


@lru_cache(maxsize=4096)
def _uses(text: str) -> tuple[Use, ...]:
    return tuple(typed.read("uses", list[Use], json.loads(text)))
