"""Uniform random order: the baseline that the other strategies have to beat."""

import numpy as np

from tiletune.kernels.configs import Columns, count
from tiletune.tuner.strategies.base import Hints, Strategy


class Random(Strategy):
    def __init__(self, configs: Columns, seed: int, hints: Hints) -> None:
        super().__init__(configs, seed, hints)
        self._order = map(int, np.random.default_rng(seed).permutation(count(configs)))
        self._observed: set[int] = set()

    def propose(self) -> int | None:
        return next((row for row in self._order if row not in self._observed), None)

    def observe(self, row: int, time_us: float | None) -> None:
        self._observed.add(row)
