"""Orders the winners of earlier runs, which is all that shipped files of tuned configs hold."""

import math
from collections.abc import Sequence

import numpy as np

from tiletune.tuner.strategies.gaussian_process import Array
from tiletune.tuner.strategies.lattice import Lattice, Rows
from tiletune.tuner.strategies.other_runs import Run
from tiletune.tuner.strategies.scores import ratios

_SUPPORT = 0.8  # the chance that a run's winner wins here too, if this workload is like that one
_FADING = 50  # support falls by a factor of e for each 2% of time lost there
_LEAST_CHANCE = 1e-4
_GAIN = 0.1
_LEADERS = 32
_ADAPTED_RUNS = 3


class Votes:
    """This workload is taken to behave like one of the runs, more likely a near one. A config that
    is tried uses up the votes of the runs that it serves, so the next one serves others."""

    def __init__(self, lattice: Lattice, runs: Sequence[Run], nearness: float) -> None:
        """`nearness` is that of these runs and of any that do not vote, together."""
        ballots = [_ballot(lattice, run, at < _ADAPTED_RUNS) for at, run in enumerate(runs)]
        named = [np.empty(0, np.intp), *(rows for rows, _ in ballots)]
        self._rows: Rows = np.unique(np.concatenate(named))
        self._support = np.zeros((len(runs), len(self._rows)))
        for line, (rows, support) in zip(self._support, ballots, strict=True):
            np.maximum.at(line, np.searchsorted(self._rows, rows), support)
        self._weights = np.array([run.nearness for run in runs]) / (nearness or 1)

    def leaders(self) -> tuple[Rows, Array]:
        """Untried rows, each with the chance that it is the first near-best one to be tried."""
        chances = self._weights @ self._support
        leading = np.argsort(-chances.round(12), kind="stable")[:_LEADERS]
        leading = leading[chances[leading] > _LEAST_CHANCE]
        return self._rows[leading], chances[leading]

    @staticmethod
    def gain(chance: float) -> float:
        """The share of the time that such a row may save. Small chances are understated, since a
        workload can be unlike every run."""
        return _GAIN * math.sqrt(chance)

    def spend(self, row: int) -> None:
        self._weights *= 1 - self._support[:, self._rows == row].sum(axis=1)
        self._support[:, self._rows == row] = 0


def _ballot(lattice: Lattice, run: Run, adapt: bool) -> tuple[Rows, Array]:
    """A winner that is not legal here loses its vote, or with `adapt` moves to the nearest row,
    which takes a pass over the whole space."""
    lost = ratios(np.array(run.times))
    rows = lattice.rows_at(lattice.stacked(run.points))
    if adapt and rows.max() < 0:
        winner = run.points[int(lost.argmin())]
        return lattice.nearest(winner, np.ones(lattice.size, dtype=bool))[:1], np.array([_SUPPORT])
    support = _SUPPORT * np.exp(-_FADING * (lost - 1))
    return rows[rows >= 0], support[rows >= 0]
