"""Rows of the tables as values."""

import json
from collections.abc import Sequence
from typing import Any

from tiletune.formats.akg.key import Key
from tiletune.formats.akg.tree import Entry
from tiletune.repository.records import KeyLink, Miss, Record, Seeded, Subject, Trial

Row = Sequence[Any]

SUBJECT = "device, kernel, workload"
IS_SUBJECT = "device = ? AND kernel = ? AND workload = ?"
RECORD = (
    "size_fields, config, evidence, time_us, default_time_us, spread, pinned, strategy, trials, "
    "made_with"
)
TRIAL = "config, time_us, failure, repeat, space_size"
KEY_LINK = f"{SUBJECT}, compute, shape, dtype, replaces"
SEEDED = "device, compute, shape, dtype, depth, value, akg_path"
MISS = f"{SUBJECT}, compute, shape, dtype, times"


def record(subject: Subject, row: Row) -> Record:
    size_fields, config, evidence, time_us, default_us, spread, pinned, *origin = row
    sizes = tuple(size_fields.split())
    config = json.loads(config)
    return Record(
        subject, sizes, config, evidence, time_us, default_us, spread, bool(pinned), *origin
    )


def whole_record(row: Row) -> Record:
    return record(Subject(*row[:3]), row[3:])


def trial(row: Row) -> Trial:
    return Trial(json.loads(row[0]), *row[1:])


def key_link(row: Row) -> KeyLink:
    return KeyLink(Subject(*row[:3]), Key(*row[3:6]), row[6])


def seeded(row: Row) -> Seeded:
    device, *place, depth, value, akg_path = row
    return Seeded(device, Entry(tuple(place[:depth]), json.loads(value)), akg_path)


def miss(row: Row) -> Miss:
    device, kernel, fields, *key, times = row
    return Miss(device, kernel, json.loads(fields), Key(*key) if key[0] else None, times)
