"""Bayesian optimisation: a few varied starts, then whatever the surrogate finds most promising."""

import math

import numpy as np

from tiletune.kernels.configs import Columns
from tiletune.tuner.strategies.base import Hints, Strategy
from tiletune.tuner.strategies.features import Features
from tiletune.tuner.strategies.gaussian_process import Array
from tiletune.tuner.strategies.lattice import Lattice, Rows
from tiletune.tuner.strategies.priors import opinions
from tiletune.tuner.strategies.surrogate import Forecast, Surrogate

_STARTS = 4
_PATIENCE = 8  # trials without a new best, after which other kinds of pick join in
_TURNS = ("improve", "explore", "step", "improve", "explore", "neighbour")
_SAMPLE = 300
_RUNNERS_UP = 100
_CLIMBS = 3
_VARIETY = 1.0
_CAUTION = 1.3  # a process fitted to few trials is too sure of itself
_OPTIMISM = 4.0  # standard deviations

# Expected improvement of a unit normal, as a table because NumPy has no erf.
_Z = np.linspace(-20, 20, 801)
_LOG_IMPROVEMENT = np.log(
    [z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z]
)


class Bayes(Strategy):
    """Each pick weighs a few hundred candidates, however large the space: a fresh sample, the
    last pick's runners-up, their neighbours, and those of the best config."""

    def __init__(self, configs: Columns, seed: int, hints: Hints) -> None:
        super().__init__(configs, seed, hints)
        self._rng = np.random.default_rng(seed)
        self._lattice = Lattice(configs)
        self._features = Features(self._lattice)
        self._opinions = opinions(hints, self._lattice, self._features)
        self._surrogate = Surrogate(self._lattice, self._features, self._opinions)
        self._untried = np.ones(self._lattice.size, dtype=bool)
        self._pending: list[int] = []
        self._starts: list[int] = []
        self._runners_up: Rows = np.concatenate(
            [np.empty(0, np.intp), *(opinion.favourites for opinion in self._opinions)]
        )
        self._observed = 0
        self._best_row, self._best_us = 0, math.inf
        self._stalled = 0

    def propose(self) -> int | None:
        if not self._untried.any():
            return None
        ready = self._observed >= _STARTS and self._best_us < math.inf and self._lattice.values
        row = self._pick() if ready else self._start()
        self._untried[row] = False
        self._pending.append(row)
        self._stalled += 1
        return row

    def observe(self, row: int, time_us: float | None) -> None:
        if row in self._pending:
            self._pending.remove(row)
        self._untried[row] = False
        self._observed += 1
        self._surrogate.add(row, time_us or math.inf)
        if time_us and time_us < self._best_us:
            self._best_row, self._best_us, self._stalled = row, time_us, 0

    def _start(self) -> int:
        if self._opinions and len(self._starts) < _STARTS:
            rows = self._candidates(4 * _SAMPLE, self._runners_up)
            merit = self._variety(rows) - self._surrogate.opinions(rows).mean(axis=1)
        else:
            # A random draw that favours powers of two, as hardware does.
            rows = self._candidates(_SAMPLE)
            irregularity = self._features.irregularity(self._lattice.points[:, rows])
            merit = self._rng.gumbel(size=len(rows)) - 2 * irregularity
        self._starts.append(int(self._ranked(rows, merit)[0]))
        return self._starts[-1]

    def _variety(self, rows: Rows) -> Array:
        """A reward for differing from every earlier start, which grows with each start."""
        points = self._lattice.points
        differing = (points[:, rows, None] != points[:, None, self._starts]).mean(axis=0)
        return np.asarray(_VARIETY * len(self._starts) * differing.min(axis=1, initial=1.0))

    def _pick(self) -> int:
        """The highest expected improvement. When that stalls, the surrogate may be wrong, so some
        picks stay next to the best config and some go to a region it knows little about."""
        turn = _TURNS[self._stalled % len(_TURNS)] if self._stalled > _PATIENCE else "improve"
        around_best = self._lattice.neighbours(self._best_row)
        if turn == "step":
            around_best = around_best[self._lattice.steps(self._best_row, around_best) == 1]
        if turn in ("step", "neighbour") and len(rows := self._candidates(0, around_best)):
            forecast = self._surrogate.forecast(rows, self._pending)
            return int(self._ranked(rows, _log_improvement(forecast))[0])
        climbs = map(self._lattice.neighbours, self._runners_up[:_CLIMBS].tolist())
        rows = self._candidates(_SAMPLE, around_best, self._runners_up, *climbs)
        forecast = self._surrogate.forecast(rows, self._pending)
        self._runners_up = self._ranked(rows, _log_improvement(forecast))[:_RUNNERS_UP]
        if turn == "explore":
            return int(self._ranked(rows, forecast.gain + _OPTIMISM * forecast.deviation)[0])
        return int(self._runners_up[0])

    def _candidates(self, sample: int, *others: Rows) -> Rows:
        """The untried rows among a random sample and `others`. A sample is never empty."""
        drawn = self._rng.integers(self._lattice.size, size=sample)
        if self._untried[drawn].sum() < sample // 4:
            drawn = self._rng.choice(np.flatnonzero(self._untried), sample)
        rows = np.unique(np.concatenate([drawn, *others]))
        return np.compress(self._untried[rows], rows)

    def _ranked(self, rows: Rows, merit: Array) -> Rows:
        # The seed breaks ties, so that rounding in the BLAS library does not.
        return rows[np.argsort(-merit + 1e-5 * self._rng.random(len(rows)))]


def _log_improvement(forecast: Forecast) -> Array:
    deviation = _CAUTION * forecast.deviation
    return np.log(deviation) + np.interp(forecast.gain / deviation, _Z, _LOG_IMPROVEMENT)
