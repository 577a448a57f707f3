"""Turns hints into opinions: a score for any config, on the scale that trials are scored on."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tiletune.kernels.configs import Config, Times
from tiletune.tuner.strategies.base import Hints
from tiletune.tuner.strategies.features import Features
from tiletune.tuner.strategies.gaussian_process import NOISE, Array, Kernel, Process
from tiletune.tuner.strategies.lattice import Lattice, Rows

_MAX_RUNS = 3
_MAX_RUN_TRIALS = 150
_FAVOURITES = 256
_WINNERS = 5


def scores(times: Times) -> Array:
    """Lower is better; a failure is an infinite time.

    The log of the rank tells the best few apart and ignores how slow the slow ones are, which
    spans orders of magnitude. The worst 30% all count the same.
    """
    rank = np.searchsorted(np.sort(times), times) / len(times)
    return np.log(np.minimum(rank, 0.7) + 0.1)


def informative(times: Times, limit: int) -> Rows:
    """At most `limit` of these trials: the fastest half, and an even spread of the others."""
    if len(times) <= limit:
        return np.arange(len(times))
    order = np.argsort(times, kind="stable")
    half = limit // 2
    return np.append(order[:half], order[np.linspace(half, len(times) - 1, half, dtype=int)])


class Opinion(Protocol):
    favourites: Rows
    """Rows that it expects to be fast, which a random sample of a large space would miss."""

    def of(self, rows: Rows) -> Array: ...


class ModelOpinion:
    def __init__(self, predicted_us: Times) -> None:
        usable = np.where(np.isfinite(predicted_us) & (predicted_us > 0), predicted_us, 1e300)
        slowdown = np.log(usable) - np.log(usable.min())
        # Like `scores`: fine steps among the best, none among the hopeless.
        self._scores: Array = np.log(np.minimum(slowdown, 2.0) + 0.1)
        self.favourites = np.argsort(usable, kind="stable")[:_FAVOURITES]

    def of(self, rows: Rows) -> Array:
        return self._scores[rows]


class RunOpinion:
    """A Gaussian process fitted to an earlier run, which need not have tried the same configs."""

    def __init__(
        self, lattice: Lattice, features: Features, trials: Sequence[tuple[list[int], float]]
    ) -> None:
        self._lattice, self._features = lattice, features
        points = np.array([point for point, _ in trials]).T
        times = np.array([time for _, time in trials])
        kept = informative(times, _MAX_RUN_TRIALS)
        x, y = features.of(points[:, kept]), scores(times[kept])
        self._offset, self._y = y.mean(), y - y.mean()
        start = Kernel(features.groups, np.log([*features.weights, NOISE]))
        self._process = Process(start.fitted(x, self._y, start), x)
        self._scores = np.full(lattice.size, np.nan)
        anywhere = np.ones(lattice.size, dtype=bool)
        winners = points[:, np.argsort(times, kind="stable")[:_WINNERS]].T.tolist()
        rows = [lattice.nearest(point, anywhere)[0] for point in winners]
        self.favourites = np.concatenate([rows, *map(lattice.neighbours, rows)])

    def of(self, rows: Rows) -> Array:
        new = rows[np.isnan(self._scores[rows])]
        x = self._features.of(self._lattice.points[:, new])
        self._scores[new] = np.round(self._process.predict(x, self._y)[0] + self._offset, 4)
        return self._scores[rows]


def opinions(hints: Hints, lattice: Lattice, features: Features) -> list[Opinion]:
    found: list[Opinion] = []
    if not lattice.values:
        return found
    for run in hints.earlier_runs:
        trials = _located(run, lattice)
        if any(time < np.inf for _, time in trials):
            found.append(RunOpinion(lattice, features, trials))
        if len(found) == _MAX_RUNS:
            break
    if hints.predicted_us is not None:
        found.append(ModelOpinion(hints.predicted_us))
    return found


def _located(
    run: Sequence[tuple[Config, float | None]], lattice: Lattice
) -> list[tuple[list[int], float]]:
    trials = ((lattice.locate(config), time_us or np.inf) for config, time_us in run)
    return [(point, time_us) for point, time_us in trials if point is not None]
