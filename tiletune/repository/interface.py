"""What commands may ask of a repository, whether it is a file or a server."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from tiletune.formats.akg.key import Key
from tiletune.kernels.space import Space
from tiletune.repository.records import Contents, KeyLink, Miss, Record, Run, Seeded, Subject

if TYPE_CHECKING:
    from tiletune.repository.jobs import JobStatus
    from tiletune.repository.store import Nearby
    from tiletune.repository.writer import Merged, Wins

Asked = Iterable[tuple[Space, Key | None]]


class Reader(Protocol):
    """All that a lookup reads. The rules run in the caller's process, on its own device."""

    def find(self, subject: Subject, key: Key | None = None) -> tuple[Record | None, bool]: ...

    def nearby(
        self, subject: Subject, size_fields: Sequence[str], most: int, reach: float
    ) -> tuple[Sequence[int], list["Nearby"]]: ...

    def akg_contents(self, device: str, key: Key) -> Contents: ...

    def runs(self, subject: Subject) -> list[Run]: ...


class Source(Protocol):
    def reader(self, asked: Asked = (), neighbours: bool = True) -> Reader:
        """For one batch of lookups. Naming them lets a server answer all in a few round trips."""


class Changes(Protocol):
    """Each method is one transaction."""

    def merge(self, contents: Contents, wins: "Wins") -> "Merged": ...

    def overwrite(self, record: Record, links: Sequence[KeyLink]) -> None: ...

    def forget(self, subjects: Iterable[Subject]) -> int: ...

    def forget_seeded(self, device: str) -> int: ...

    def clear_misses(self, misses: Iterable[Miss]) -> None: ...


class Jobs(Protocol):
    def newest(self, limit: int) -> list["JobStatus"]: ...

    def status(self, job: int) -> "JobStatus": ...

    def cancel(self, job: int) -> "JobStatus": ...


class AnyStore(Source, Protocol):
    """Methods raise `RepositoryError` if the repository cannot be reached or read."""

    def stand_in(self) -> tuple[Source, str]:
        """What a build falls back on, and its name for the warning."""

    def log_misses(self, misses: Sequence[Miss]) -> None:
        """Warns, and does not raise, if that fails."""

    def writer(self) -> Changes: ...

    def jobs(self) -> Jobs: ...

    def require(self) -> None: ...

    def devices(self) -> list[str]: ...

    def seeded_devices(self) -> list[str]: ...

    def contents(self, device: str | None = None) -> Contents: ...

    def seeded(self, device: str | None = None) -> list[Seeded]: ...

    def misses(self, device: str | None = None) -> list[Miss]: ...

    def close(self) -> None: ...
