"""Predicts the scores of untried configs from the trials so far and the opinions."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from tiletune.tuner.strategies.features import Features
from tiletune.tuner.strategies.gaussian_process import NOISE, Array, Kernel, Process
from tiletune.tuner.strategies.lattice import Lattice, Rows
from tiletune.tuner.strategies.priors import Opinion, informative, scores

_MAX_TRIALS = 200  # fitting is cubic in this
_REFIT_GROWTH = 0.25
_OPINION_WEIGHT = 0.03
_TRUST = 0.7  # to start with, shared among the opinions
_TRUST_SPREAD = 0.7  # so wide that a few trials can bring it to zero


class Forecast(NamedTuple):
    gain: Array
    """How much better than the best trial each config is expected to score; mostly negative."""
    deviation: Array


class Surrogate:
    """score = trust * opinions + a Gaussian process over features and opinions.

    Trust is learned with the process, so an opinion that trials contradict soon stops counting.
    """

    def __init__(self, lattice: Lattice, features: Features, opinions: Sequence[Opinion]) -> None:
        self._lattice, self._features, self._opinions = lattice, features, opinions
        self._prior = Kernel(
            np.append(features.groups, len(features.weights) + np.arange(len(opinions))),
            np.log([*features.weights, *[_OPINION_WEIGHT] * len(opinions), NOISE]),
        )
        self._kernel = self._prior
        self._trust = np.full(len(opinions), _TRUST / max(len(opinions), 1))
        self._initial_trust: Array = self._trust
        self._rows: list[int] = []
        self._times: list[float] = []
        self._modelled: list[int] = []  # which trials the process has, in its order
        self._process: Process | None = None
        self._refit_at = 0

    def add(self, row: int, time_us: float) -> None:
        self._rows.append(row)
        self._times.append(time_us)
        if len(self._rows) >= self._refit_at:
            self._process = None
        if self._process:
            self._process.add(self._inputs(np.array([row])))
            self._modelled.append(len(self._rows) - 1)

    def forecast(self, rows: Rows, pending: Sequence[int]) -> Forecast:
        process = self._process = self._process or self._refitted()
        if pending:
            process = copy(process)
            process.add(self._inputs(np.array(pending[-_MAX_TRIALS:])))
        y, opinions = self._targets()
        if self._opinions:
            self._trust = self._learned_trust(process, y, opinions)
        residual = y - opinions @ self._trust
        mean, deviation = process.predict(self._inputs(rows), residual - residual.mean())
        mean += self.opinions(rows) @ self._trust + residual.mean()
        return Forecast(y.min() - mean, deviation)

    def opinions(self, rows: Rows) -> Array:
        """A column per opinion."""
        return np.array([opinion.of(rows) for opinion in self._opinions]).reshape(-1, len(rows)).T

    def _inputs(self, rows: Rows) -> Array:
        return np.hstack([self._features.of(self._lattice.points[:, rows]), self.opinions(rows)])

    def _targets(self) -> tuple[Array, Array]:
        rows = np.array([self._rows[trial] for trial in self._modelled])
        times = np.array([self._times[trial] for trial in self._modelled])
        return scores(times), self.opinions(rows)

    def _refitted(self) -> Process:
        kept = informative(np.array(self._times), _MAX_TRIALS)
        self._modelled = kept.tolist()
        self._refit_at = len(self._rows) + max(2, round(_REFIT_GROWTH * len(kept)))
        x = self._inputs(np.array(self._rows)[kept])
        y, opinions = self._targets()
        residual = y - opinions @ self._trust
        self._kernel = self._kernel.fitted(x, residual - residual.mean(), self._prior)
        return Process(self._kernel, x)

    def _learned_trust(self, process: Process, y: Array, opinions: Array) -> Array:
        """Generalised least squares, drawn towards the initial trust."""
        basis = process.whiten(opinions - opinions.mean(axis=0))
        surprise = process.whiten(y - y.mean()) - basis @ self._initial_trust
        ridge = (np.mean(surprise**2) + 1e-9) / _TRUST_SPREAD**2 * np.eye(len(self._opinions))
        change: Array = np.linalg.solve(basis.T @ basis + ridge, basis.T @ surprise)
        return self._initial_trust + change
