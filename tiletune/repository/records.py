"""What the repository holds, as frozen values."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from tiletune.formats.akg.key import Key
from tiletune.formats.akg.tree import Entry
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config

Evidence = Literal["predicted", "imported", "measured"]
EVIDENCE: tuple[Evidence, ...] = ("predicted", "imported", "measured")
"""Weakest first."""

EXACT = "exact"
"""The strategy that returns a cost model's optimum."""


class Subject(NamedTuple):
    """A workload on a chip: the identity of a record."""

    device: str
    kernel: str
    workload: str
    """`Workload.key`."""

    @classmethod
    def of(cls, work: Workload, device: str) -> "Subject":
        return cls(device, work.kernel, work.key)


class Record(NamedTuple):
    """The best known config of a workload on a device, with where it came from."""

    subject: Subject
    size_fields: tuple[str, ...]
    """Kept so that neighbours can be found without the kernel's declaration."""
    config: Config
    evidence: Evidence
    time_us: float | None
    default_time_us: float | None
    spread: float | None = None
    """Of a measurement: the interquartile range of its repeats over their median."""
    pinned: bool = False
    strategy: str | None = None
    trials: int | None = None
    made_with: str = ""
    """The model and device description, or the source and compiler. It shows staleness."""


class KeyLink(NamedTuple):
    """An AKG key that a record was tuned for."""

    subject: Subject
    key: Key
    replaces: str | None = None
    """The seeded `dim` there that the record was asked to replace."""


class Trial(NamedTuple):
    """One config measured once: a time, or the reason it failed."""

    config: Config
    time_us: float | None
    failure: str | None = None
    repeat: int = 0
    """0 in the search; from 1, a round among the finalists; -1, a check of the device."""
    space_size: int = 0
    """How many configs the space held, which shows when it has been widened."""


class TrialLog(Protocol):
    """The stored trials of one workload on one device, for today's source and compiler."""

    def trials(self) -> list[Trial]:
        """In the order they ended."""

    def add(self, trial: Trial) -> None:
        """Commits at once."""

    def earlier_runs(self) -> list[list[Trial]]:
        """Trials of the same kernel on other shapes or devices, nearest first."""


class Run(NamedTuple):
    """Trials that can be compared with each other."""

    subject: Subject
    made_with: str
    command: str
    """A digest of `--measure`, so that a corrected command starts afresh."""
    trials: Sequence[Trial] = ()


class Seeded(NamedTuple):
    """A piece of an AKG repository file, verbatim."""

    device: str
    entry: Entry
    akg_path: str | None = None
    """`library` or `polyhedral`, where the user said which."""


class Miss(NamedTuple):
    device: str
    kernel: str
    fields: dict[str, Any]
    akg_key: Key | None
    times: int = 1

    @classmethod
    def of(cls, work: Workload, device: str, akg_key: Key | None) -> "Miss":
        return cls(device, work.kernel, dict(work.fields), akg_key)


class Contents(NamedTuple):
    """All that `export` writes and `seed` merges."""

    records: Sequence[Record] = ()
    akg_keys: Sequence[KeyLink] = ()
    runs: Sequence[Run] = ()
    seeded: Sequence[Seeded] = ()
    misses: Sequence[Miss] = ()
