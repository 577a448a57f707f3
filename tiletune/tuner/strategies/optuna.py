"""Optuna's tree-structured Parzen estimator, kept to legal and untried configs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState

from tiletune.kernels.configs import Columns
from tiletune.tuner.strategies.base import Hints, Strategy
from tiletune.tuner.strategies.lattice import Lattice


@contextmanager
def quiet() -> Iterator[None]:
    """Keep Optuna from announcing studies, and leave its logging as the caller had it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Optuna(Strategy):
    """TPE draws from a box and knows no constraints, so each draw moves to the nearest untried
    row, and the study is told of that row in its place."""

    def __init__(self, configs: Columns, seed: int, hints: Hints) -> None:
        super().__init__(configs, seed, hints)
        self._rng = np.random.default_rng(seed)
        self._lattice = Lattice(configs)
        self._untried = np.ones(self._lattice.size, dtype=bool)
        self._box: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            for name, values in self._lattice.values.items()
        }
        with quiet():
            self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def propose(self) -> int | None:
        if not self._untried.any():
            return None
        draw = self._study.ask(self._box)
        point = [draw.params[name] for name in self._box]
        self._study.tell(draw, state=TrialState.FAIL)  # the one state that samplers ignore
        row = int(self._rng.choice(self._lattice.nearest(point, self._untried)))
        self._untried[row] = False
        return row

    def observe(self, row: int, time_us: float | None) -> None:
        self._untried[row] = False
        trial = optuna.trial.create_trial(
            # TPE ranks a pruned trial below every complete one, and so steers away from it.
            state=TrialState.PRUNED if time_us is None else TrialState.COMPLETE,
            value=None if time_us is None else math.log(time_us),
            params=dict(zip(self._box, self._lattice.points[:, row].tolist(), strict=True)),
            distributions=self._box,
        )
        self._study.add_trial(trial)
