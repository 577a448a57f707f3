"""What the repository holds, as frozen values."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tiletune.kernels.limits import Config

Evidence = Literal["predicted", "imported", "measured"]


@dataclass(frozen=True)
class Trial:
    """One config measured once: a time, or the reason it failed."""

    config: Config
    time_us: float | None
    failure: str | None = None
    repeat: int = 0
    """0 in the search; from 1, the round in which a finalist was measured again."""


class TrialLog(Protocol):
    """The stored trials of one workload on one device, for today's source and compiler."""

    def trials(self) -> list[Trial]:
        """In the order they ended."""

    def add(self, trial: Trial) -> None:
        """Commits at once."""

    def earlier_runs(self) -> list[list[Trial]]:
        """Trials of the same kernel on other shapes or devices, nearest first."""
