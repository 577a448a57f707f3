"""Bayesian optimisation with a Gaussian process."""

import numpy as np

from tiletune.kernels.limits import Columns
from tiletune.tuner.strategies.base import Hints, Strategy
from tiletune.tuner.strategies.lattice import Lattice


class Bayes(Strategy):
    def __init__(self, configs: Columns, seed: int, hints: Hints) -> None:
        super().__init__(configs, seed, hints)
        self._rng = np.random.default_rng(seed)
        self._lattice = Lattice(configs)
        self._untried = np.ones(self._lattice.size, dtype=bool)
        self._times: dict[int, float] = {}

    def propose(self) -> int | None:
        rows = np.flatnonzero(self._untried)
        if not len(rows):
            return None
        rows = self._rng.choice(rows, min(len(rows), 1024), replace=False)
        if len(self._times) >= 6:
            row = int(rows[np.argmin(self._lower_bounds(rows))])
        elif self.hints.predicted_us is not None:
            row = int(rows[np.argmin(self.hints.predicted_us[rows])])
        else:
            row = int(rows[0])
        self._untried[row] = False
        return row

    def observe(self, row: int, time_us: float | None) -> None:
        self._untried[row] = False
        if time_us is not None:
            self._times[row] = time_us

    def _lower_bounds(self, rows: np.ndarray) -> np.ndarray:
        seen = list(self._times)[-200:]
        y = np.log([self._times[row] for row in seen])
        y = (y - y.mean()) / (y.std() + 1e-9)
        points = self._lattice.points
        among = np.exp(-0.2 * (points[:, seen, None] != points[:, None, seen]).sum(axis=0))
        across = np.exp(-0.2 * (points[:, seen, None] != points[:, None, rows]).sum(axis=0))
        solved = np.linalg.solve(among + 0.01 * np.eye(len(seen)), across)
        return np.asarray(y @ solved - np.sqrt(1 - (solved * across).sum(axis=0)))
