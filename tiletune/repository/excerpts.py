"""The pieces of a repository that decide lookups, as they travel between server and client.

A client asks for pieces, not for answers. The lookup rules then run on its own device file and
kernel declaration, neither of which is sent, and give what they would give on a local file.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from tiletune.errors import InputError
from tiletune.formats.akg.key import Key
from tiletune.kernels.base import canonical_json
from tiletune.repository import archive, cells, transfer
from tiletune.repository.interface import Asked
from tiletune.repository.records import Contents, Record, Run, Subject
from tiletune.repository.store import Nearby, Store

Part = Literal["record", "nearby", "akg", "runs"]
BATCH = 250
"""Questions in one request."""


class Question(NamedTuple):
    part: Part
    subject: Subject
    akg_key: Key | None = None
    size_fields: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "part": self.part,
            **archive.subject_json(self.subject),
            "akg_key": self.akg_key and self.akg_key._asdict(),
            "size_fields": self.size_fields,
        }


class Excerpt(NamedTuple):
    contents: Contents = Contents()
    seeded: bool = False
    """Whether anything may have been seeded for the question's key."""
    trial_times: Sequence[str | None] = ()
    """Of each nearby record."""

    def as_json(self) -> dict[str, Any]:
        lists = {name: value for name, value in archive.to_json(self.contents).items() if value}
        times = [text and json.loads(text) for text in self.trial_times]
        return {"contents": lists, "seeded": self.seeded, "trial_times": times}

    @classmethod
    def from_json(cls, value: Any) -> "Excerpt":
        times = [one and json.dumps(_checked_times(one)) for one in value["trial_times"]]
        return cls(archive.from_json(value["contents"]), bool(value["seeded"]), times)


def excerpt(store: Store, question: Question) -> Excerpt:
    """The server's side."""
    part, subject, key, size_fields = question
    if part == "record":
        record, seeded = store.find(subject, key)
        return Excerpt(Contents([record] if record else []), seeded)
    if part == "nearby":
        _, nearby = store.nearby(subject, size_fields, transfer.NEAREST, transfer.MAX_DISTANCE)
        records = [near.record for near in nearby]
        return Excerpt(Contents(records), trial_times=[near.trial_times for near in nearby])
    if part == "runs":
        return Excerpt(Contents(runs=store.runs(subject)))
    return Excerpt(store.akg_contents(subject.device, key) if key else Contents())


class ExcerptReader:
    """The client's side: a `Reader` that asks each question once."""

    def __init__(
        self,
        fetch: Callable[[Sequence[Question]], Sequence[Excerpt]],
        asked: Asked,
        neighbours: bool,
    ) -> None:
        self._fetch = fetch
        self._known: dict[Question, Excerpt] = {}
        self._fetch_ahead(asked, neighbours)

    def find(self, subject: Subject, key: Key | None = None) -> tuple[Record | None, bool]:
        found = self._ask(Question("record", subject, key))
        records = {record.subject: record for record in found.contents.records}
        return records.get(subject), found.seeded

    def nearby(
        self, subject: Subject, size_fields: Sequence[str], most: int, reach: float
    ) -> tuple[Sequence[int], list[Nearby]]:
        found = self._ask(Question("nearby", subject, None, tuple(size_fields)))
        sizes = cells.place(subject, size_fields).sizes
        nearby = [
            Nearby(record, cells.place(record.subject, record.size_fields).sizes, times)
            for record, times in zip(found.contents.records, found.trial_times, strict=False)
        ]
        alike = [near for near in nearby if len(near.sizes) == len(sizes)]
        return sizes, [near for near in alike if cells.distance(sizes, near.sizes) <= reach][:most]

    def akg_contents(self, device: str, key: Key) -> Contents:
        return self._ask(_akg_question(device, key)).contents

    def runs(self, subject: Subject) -> list[Run]:
        return list(self._ask(Question("runs", subject)).contents.runs)

    def _fetch_ahead(self, asked: Asked, neighbours: bool) -> None:
        spaces = {
            Question("record", Subject.of(space.workload, space.device.name), key): space
            for space, key in asked
        }
        self._fetch_all(spaces)
        further = []
        for (_, subject, key, _), space in spaces.items():
            record, seeded = self.find(subject, key)
            if seeded and key:
                further.append(_akg_question(subject.device, key))
            if neighbours and record is None:
                further.append(Question("nearby", subject, None, space.workload.size_fields))
        self._fetch_all(further)

    def _ask(self, question: Question) -> Excerpt:
        self._fetch_all([question])
        return self._known[question]

    def _fetch_all(self, questions: Iterable[Question]) -> None:
        new = [one for one in dict.fromkeys(questions) if one not in self._known]
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            self._known.update(zip(batch, self._fetch(batch), strict=True))


def _akg_question(device: str, key: Key) -> Question:
    return Question("akg", Subject(device, "", canonical_json({})), key)


def _checked_times(times: Any) -> Any:
    for config, time_us in times.items():
        is_time = time_us is None or (type(time_us) in (int, float) and time_us > 0)
        if not (is_time and isinstance(json.loads(config), dict)):
            raise InputError("trial_times must map configs to times")
    return times
