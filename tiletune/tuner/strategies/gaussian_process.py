"""Gaussian process regression with a Matern 3/2 kernel and a weight per group of features.

Formulas: Rasmussen and Williams, Gaussian Processes for Machine Learning, chapters 2 and 5.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

NOISE = 0.003
"""The noise variance to start with, as a fraction of the signal's."""

_OFFSET = 1.0  # a constant in the kernel stands for the unknown mean
_MIN_NOISE = 1e-4  # keeps the covariance invertible when two points coincide
_PRIOR_SPREAD = 0.8  # of each log weight: a few trials cannot support large changes
_FIT_STEPS = 8


class Kernel(NamedTuple):
    groups: NDArray[np.intp]
    """For each feature, the index of its weight."""
    log_weights: Array
    """One per group, and last the noise."""

    @property
    def noise(self) -> float:
        return float(np.exp(self.log_weights[-1])) + _MIN_NOISE

    def scaled(self, x: Array) -> Array:
        return np.asarray(x * np.sqrt(3 * np.exp(self.log_weights))[self.groups])

    def fitted(self, x: Array, y: Array, prior: "Kernel") -> "Kernel":
        """Climb from these weights towards the most probable ones.

        Only the sign of the gradient is used (Rprop), which needs no line search and makes the
        result the same whatever order the BLAS library adds in.
        """
        kernel = self
        step = np.full(len(self.log_weights), 0.4)
        previous = np.zeros_like(step)
        for _ in range(_FIT_STEPS):
            pull = (prior.log_weights - kernel.log_weights) / _PRIOR_SPREAD**2
            sign = np.sign(np.round(kernel.gradient(x, y) + pull, 4))
            step *= np.where(sign * previous < 0, 0.5, 1.1)
            kernel, previous = Kernel(self.groups, kernel.log_weights + sign * step), sign
        return kernel

    def gradient(self, x: Array, y: Array) -> Array:
        """Of the log likelihood by the log weights, at the best signal variance."""
        z = self.scaled(x)
        distance = _distances(z, z)
        decay = np.exp(-distance)
        precision = np.linalg.inv((1 + distance) * decay + _OFFSET + self.noise * np.eye(len(y)))
        alpha = precision @ y
        misfit = np.outer(alpha, alpha * len(y) / (y @ alpha + 1e-12)) - precision
        slope = misfit * decay
        by_feature = ((slope @ z) * z).sum(axis=0) - slope.sum(axis=0) @ z**2
        by_noise = (self.noise - _MIN_NOISE) * np.trace(misfit)
        return np.append(np.bincount(self.groups, by_feature), by_noise) / 2


class Process:
    """A kernel and the points it has seen. Targets come with each question, because every new
    trial changes the ranks of the earlier ones."""

    def __init__(self, kernel: Kernel, x: Array) -> None:
        self._kernel = kernel
        self._z = kernel.scaled(x)
        covariance = _covariance(self._z, self._z) + kernel.noise * np.eye(len(x))
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance))

    def add(self, x: Array) -> None:
        """Append points in quadratic time each. Shallow copies made earlier are not affected."""
        for z in self._kernel.scaled(x)[:, None]:
            shared = self._whitener @ _covariance(self._z, z)[:, 0]
            own = np.sqrt(1 + _OFFSET + self._kernel.noise - shared @ shared)
            grown = np.zeros((len(shared) + 1,) * 2)
            grown[:-1, :-1] = self._whitener
            grown[-1] = np.append(-shared @ self._whitener, 1) / own
            self._whitener, self._z = grown, np.concatenate([self._z, z])

    def whiten(self, y: Array) -> Array:
        """Values at the first points, transformed so that the process makes them independent."""
        return self._whitener[: len(y), : len(y)] @ y

    def predict(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Mean and standard deviation at `x`, given `y` at the first points. Later points are
        still being measured: they lower the deviation and leave the mean as it is."""
        white = self.whiten(y)
        shared = self._whitener @ _covariance(self._z, self._kernel.scaled(x))
        unexplained = np.maximum(1 + _OFFSET - np.einsum("ij,ij->j", shared, shared), 1e-9)
        return white @ shared[: len(y)], np.sqrt(unexplained * (np.mean(white**2) + 1e-12))


def _distances(a: Array, b: Array) -> Array:
    squares = (-2 * a) @ b.T
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _covariance(a: Array, b: Array) -> Array:
    # In place, because allocating these matrices costs more than the arithmetic.
    result = _distances(a, b)
    growth = np.exp(result)
    result += 1
    result /= growth
    result += _OFFSET
    return result
