"""A repository behind `tiletune serve`. It needs only the standard library."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletune.errors import InputError, RepositoryError, warn
from tiletune.repository import archive
from tiletune.repository.client import Client
from tiletune.repository.defaults import Defaults
from tiletune.repository.excerpts import Excerpt, ExcerptReader, Question
from tiletune.repository.interface import Asked, Source
from tiletune.repository.jobs import JobStatus
from tiletune.repository.records import Contents, KeyLink, Miss, Record, Seeded, Subject
from tiletune.repository.snapshot import Snapshot
from tiletune.repository.store import Store

if TYPE_CHECKING:
    from tiletune.repository.writer import Merged, Wins

# With the command's start-up, a build falls back within two seconds.
_BUILD_WAIT_S = 1.0
_LOOKUP_WAIT_S = 30.0
_MISSES_PER_CALL = 1000


class RemoteStore:
    def __init__(self, url: str, for_build: bool) -> None:
        self._client = Client(url)
        self._snapshot = Snapshot(self._client.url) if for_build else None
        self._wait_s = _BUILD_WAIT_S if for_build else _LOOKUP_WAIT_S

    def close(self) -> None:
        self._client.close()

    def reader(self, asked: Asked = (), neighbours: bool = True) -> ExcerptReader:
        return ExcerptReader(self._fetch, asked, neighbours)

    def stand_in(self) -> tuple[Source, str]:
        if chosen := os.environ.get("TILETUNE_SNAPSHOT"):
            try:
                store = Store(Path(chosen))
                store.require()
                return store, f"the snapshot {chosen}"
            except RepositoryError as error:
                warn(f"TILETUNE_SNAPSHOT: {error}")
        if self._snapshot and os.path.exists(self._snapshot.path):  # noqa: PTH110 (never raises)
            return self._snapshot, "the snapshot of its earlier answers, or else the default config"
        return Defaults(), "the default config"

    def writer(self) -> "RemoteWriter":
        return RemoteWriter(self._client)

    def jobs(self) -> "RemoteJobs":
        return RemoteJobs(self._client)

    def require(self) -> None:
        """A mistyped URL fails at the first call, and never reads as empty."""

    def devices(self) -> list[str]:
        return self._devices("stored")

    def seeded_devices(self) -> list[str]:
        return self._devices("seeded")

    def contents(self, device: str | None = None) -> Contents:
        return self._contents("export", device)

    def seeded(self, device: str | None = None) -> list[Seeded]:
        return list(self.contents(device).seeded)

    def misses(self, device: str | None = None) -> list[Miss]:
        return list(self._contents("misses", device).misses)

    def log_misses(self, misses: Sequence[Miss]) -> None:
        try:
            for start in range(0, len(misses), _MISSES_PER_CALL):
                body = archive.to_json(Contents(misses=misses[start : start + _MISSES_PER_CALL]))
                self._client.call_within(self._wait_s, "POST", "misses", body)
        except (RepositoryError, InputError) as error:
            warn(f"the miss was not logged: {error}")

    def _devices(self, kind: str) -> list[str]:
        with _checked(self._client):
            return list(map(str, self._client.call("GET", "devices")[kind]))

    def _contents(self, path: str, device: str | None) -> Contents:
        with _checked(self._client):
            return archive.from_json(self._client.call("GET", path, device=device))

    def _fetch(self, questions: Sequence[Question]) -> list[Excerpt]:
        body = {"questions": [question.as_json() for question in questions]}
        with _checked(self._client):
            answers = self._client.call_within(self._wait_s, "POST", "excerpts", body)["excerpts"]
            excerpts = [Excerpt.from_json(one) for _, one in zip(questions, answers, strict=True)]
        if self._snapshot:
            self._snapshot.remember(questions, answers)
        return excerpts


class RemoteWriter:
    def __init__(self, client: Client) -> None:
        self._client = client

    def merge(self, contents: Contents, wins: "Wins") -> "Merged":
        """The server decides which record wins, by its own descriptions of the devices."""
        from tiletune.repository.writer import Merged

        counts = self._client.call("POST", "seed", archive.to_json(contents))
        with _checked(self._client):
            return Merged(*(int(counts[name]) for name in Merged._fields))

    def overwrite(self, record: Record, links: Sequence[KeyLink]) -> None:
        self._client.call("PUT", "records", archive.to_json(Contents([record], links)))

    def forget(self, subjects: Iterable[Subject]) -> int:
        return self._forget({"records": list(map(archive.subject_json, subjects))})

    def forget_seeded(self, device: str) -> int:
        return self._forget({"seeded_for": device})

    def clear_misses(self, misses: Iterable[Miss]) -> None:
        self._client.call("POST", "misses/clear", archive.to_json(Contents(misses=list(misses))))

    def _forget(self, body: Mapping[str, object]) -> int:
        answer = self._client.call("POST", "forget", body)
        with _checked(self._client):
            return int(answer["forgotten"])


class RemoteJobs:
    def __init__(self, client: Client) -> None:
        self._client = client

    def submit(self, order: Mapping[str, Any]) -> JobStatus:
        return self._status(self._client.call("POST", "jobs", order))

    def newest(self, limit: int) -> list[JobStatus]:
        with _checked(self._client):
            return list(map(self._status, self._client.call("GET", "jobs", limit=limit)["jobs"]))

    def status(self, job: int, wait_s: float = 0) -> JobStatus:
        """Returns as soon as the job ends, or else after `wait_s`."""
        return self._status(self._client.call("GET", f"jobs/{job}", wait_s=wait_s))

    def cancel(self, job: int) -> JobStatus:
        return self._status(self._client.call("DELETE", f"jobs/{job}"))

    def _status(self, value: Any) -> JobStatus:
        with _checked(self._client):
            return JobStatus(*(value[name] for name in JobStatus._fields))


@contextmanager
def _checked(client: Client) -> Iterator[None]:
    """An answer of the wrong shape is the server's fault, and a build falls back on it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise client.strange(str(error).removeprefix(f"{client.url}: ")) from None
