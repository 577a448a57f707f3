"""What a search strategy is given, and what it promises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.kernels.configs import Columns, Config, Times


@dataclass(frozen=True)
class Hints:
    """What is known before the first trial. Any of it may mislead."""

    predicted_us: Times | None = None
    """The cost model's time for every config."""
    earlier_runs: Sequence[Sequence[tuple[Config, float | None]]] = ()
    """Trials of the same kernel on other shapes or devices, a list per run, nearest first.
    Their configs may lie outside this space. None is a failure."""


class Strategy(ABC):
    """Proposes rows of `configs` and is told the results. It never runs anything.

    - No row is proposed twice, nor after it was observed.
    - `observe` may come for a row that was not proposed (the default, or a resumed job), and
      several proposals may be out at once.
    - The same seed and calls give the same proposals.
    """

    def __init__(self, configs: Columns, seed: int, hints: Hints) -> None:
        self.configs = configs
        self.seed = seed
        self.hints = hints

    @abstractmethod
    def propose(self) -> int | None:
        """The next row to try, or None when none is left."""

    @abstractmethod
    def observe(self, row: int, time_us: float | None) -> None:
        """Take a result. None is a failure."""
