"""Our own JSON export, which holds everything in a repository. docs/formats.md describes it."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tiletune import bounds, kernels
from tiletune.errors import InputError, shown
from tiletune.files import blamed_on
from tiletune.formats.akg.key import Key
from tiletune.formats.akg.tree import Entry
from tiletune.kernels import fields
from tiletune.kernels.base import canonical_json
from tiletune.repository.records import (
    EVIDENCE,
    Contents,
    KeyLink,
    Miss,
    Record,
    Run,
    Seeded,
    Subject,
    Trial,
)

FORMAT = "tiletune"
VERSION = 1
T = TypeVar("T")


def is_archive(value: object) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def to_json(contents: Contents) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "records": [_flat(record) for record in contents.records],
        "akg_keys": [_flat(link) | {"key": link.key._asdict()} for link in contents.akg_keys],
        "runs": [
            _flat(run) | {"trials": [trial._asdict() for trial in run.trials]}
            for run in contents.runs
        ],
        "akg_entries": [seeded_json(one) for one in contents.seeded],
        "misses": [miss_json(miss) for miss in contents.misses],
    }


def to_text(contents: Contents) -> str:
    """One item a line, so that exports diff well."""
    parts = []
    for name, value in to_json(contents).items():
        listed = isinstance(value, list) and value
        text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if listed else json.dumps(value)
        parts.append(f'"{name}": {text}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def subject_json(subject: Subject) -> dict[str, Any]:
    return {**subject._asdict(), "workload": json.loads(subject.workload)}


def seeded_json(seeded: Seeded) -> dict[str, Any]:
    return {"device": seeded.device, **seeded.entry._asdict(), "akg_path": seeded.akg_path}


def miss_json(miss: Miss) -> dict[str, Any]:
    return {
        "device": miss.device,
        "kernel": miss.kernel,
        "workload": miss.fields,
        "akg_key": miss.akg_key and miss.akg_key._asdict(),
        "times": miss.times,
    }


def from_json(value: Mapping[str, Any]) -> Contents:
    """Checks everything, since the file may come from anywhere."""
    version = _Item(value).count("version")
    if not 1 <= version <= VERSION:
        raise InputError(
            f"version is {version}, and this tiletune reads 1 to {VERSION}. "
            "Upgrade tiletune to read an export of a newer one"
        )
    top = _Item(value)
    return Contents(
        top.each("records", _record),
        top.each("akg_keys", _key_link),
        top.each("runs", _run),
        top.each("akg_entries", _seeded),
        top.each("misses", _miss),
    )


def _flat(item: Record | KeyLink | Run) -> dict[str, Any]:
    values = item._asdict()
    return subject_json(values.pop("subject")) | values


class _Item:
    """A JSON object whose fields are read with a check."""

    def __init__(self, value: object) -> None:
        if not isinstance(value, dict):
            raise InputError(f"expected an object, found {shown(value)}")
        self.value = value

    def get(self, name: str, allowed: str, fits: Callable[[Any], bool]) -> Any:
        value = self.value.get(name)
        if not fits(value):
            raise InputError(f"{name} is {shown(value)}; it must be {allowed}")
        return value

    def text(self, name: str, optional: bool = False) -> Any:
        return self.get(name, "text", lambda v: is_text(v) or (optional and v is None))

    def count(self, name: str, optional: bool = False) -> Any:
        def fits(value: object) -> bool:
            return value is None if optional and value is None else _is_count(value)

        return self.get(name, f"a whole number up to {bounds.ELEMENTS}", fits)

    def amount(self, name: str, zero: bool = False) -> Any:
        def fits(v: Any) -> bool:
            return v is None or (type(v) in (int, float) and 0 <= v < 1e30 and (zero or v > 0))

        return self.get(name, "null or a positive number", fits)

    def choice(self, name: str, allowed: Iterable[object]) -> Any:
        return self.get(name, " or ".join(map(json.dumps, allowed)), lambda v: v in allowed)

    def scalars(self, name: str, lists: bool = False) -> Any:
        def fits(value: object) -> bool:
            return isinstance(value, dict) and all(
                _is_scalar(one) or (lists and isinstance(one, list)) for one in value.values()
            )

        return self.get(name, "an object of numbers, flags and text", fits)

    def each(self, name: str, read: Callable[["_Item"], T]) -> list[T]:
        items = []
        listed = self.get(name, "a list", lambda v: v is None or isinstance(v, list))
        for position, value in enumerate(listed or ()):
            with blamed_on(f"{name}[{position}]"):
                items.append(read(_Item(value)))
        return items


def is_text(value: object) -> bool:
    """SQLite stores UTF-8, which has no lone surrogates."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _is_count(value: object) -> bool:
    return type(value) is int and -1 <= value <= bounds.ELEMENTS


def _is_scalar(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)


def _subject(item: _Item) -> tuple[Subject, tuple[str, ...] | None]:
    """A built-in kernel's workload is checked and made canonical, and gives its size fields."""
    device, kernel, given = item.text("device"), item.text("kernel"), item.scalars("workload", True)
    if kernel not in kernels.NAMES:
        return Subject(device, kernel, canonical_json(given)), None
    work = kernels.built_in(kernel).workload(given)
    return Subject.of(work, device), work.size_fields


def _record(item: _Item) -> Record:
    subject, size_fields = _subject(item)
    return Record(
        subject,
        _size_fields(item) if size_fields is None else size_fields,
        item.scalars("config"),
        item.choice("evidence", EVIDENCE),
        item.amount("time_us"),
        item.amount("default_time_us"),
        item.amount("spread", zero=True),
        bool(item.choice("pinned", (True, False, None))),
        item.text("strategy", optional=True),
        item.count("trials", optional=True),
        item.text("made_with"),
    )


def _size_fields(item: _Item) -> tuple[str, ...]:
    given = item.value["workload"]

    def fits(names: object) -> bool:
        return (
            isinstance(names, list)
            and all(is_text(name) and name.isidentifier() and name in given for name in names)
            and len(set(names)) == len(names) <= bounds.GRAPH_OPS
        )

    names = item.get("size_fields", "a list of the workload's fields", fits)
    for name in names:
        with blamed_on(f"workload field {name}"):
            sizes = given[name] if isinstance(given[name], list) else [given[name]]
            if list(map(fields.size, sizes)) != sizes:
                raise InputError(f"{shown(given[name])} must be written in whole numbers")
    return tuple(names)


def _key(value: object) -> Key:
    return Key(*map(_Item(value).text, Key._fields))


def _key_link(item: _Item) -> KeyLink:
    return KeyLink(_subject(item)[0], _key(item.value.get("key")), item.text("replaces", True))


def _run(item: _Item) -> Run:
    trials = item.each("trials", _trial)
    return Run(_subject(item)[0], item.text("made_with"), item.text("command"), trials)


def _trial(item: _Item) -> Trial:
    return Trial(
        item.scalars("config"),
        item.amount("time_us"),
        item.text("failure", optional=True),
        item.count("repeat"),
        item.count("space_size"),
    )


def _seeded(item: _Item) -> Seeded:
    place = item.get(
        "place",
        "a list of one to three keys",
        lambda v: isinstance(v, list) and 1 <= len(v) <= 3 and all(map(is_text, v)),
    )
    entry = Entry(tuple(place), item.value.get("value"))
    return Seeded(
        item.text("device"), entry, item.choice("akg_path", ("library", "polyhedral", None))
    )


def _miss(item: _Item) -> Miss:
    subject, _ = _subject(item)
    key = item.value.get("akg_key")
    given = item.value["workload"]
    return Miss(*subject[:2], given, None if key is None else _key(key), item.count("times"))
