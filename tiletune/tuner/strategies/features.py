"""What the Gaussian process sees of a config."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.tuner.strategies.gaussian_process import Array
from tiletune.tuner.strategies.lattice import Lattice, Points

# The squared distance that each kind of difference starts with, before trials refine it.
_SIZE_WEIGHT = 0.15  # from the smallest value to the largest
_CHOICE_WEIGHT = 0.06  # another value of a flag or a name
_POWER_WEIGHT = 0.03  # a power of two against another number
_VALUE_WEIGHT = 0.02  # any other number, however close

_MAX_ONE_HOT = 32


class Features:
    """Describes each parameter in up to three ways. Each way is a group of columns that share
    a weight, so the trials decide whether time follows a size smoothly or jumps about."""

    def __init__(self, lattice: Lattice) -> None:
        self._tables: list[Array] = []
        self._irregular: list[NDArray[np.bool_]] = []
        weights: list[float] = []
        groups: list[int] = []
        for name, values in lattice.values.items():
            ordered = name in lattice.numeric and len(values) > 2
            blocks = list(_sizes(values) if ordered else [(_CHOICE_WEIGHT, _one_hot(len(values)))])
            for weight, block in blocks:
                groups += [len(weights)] * block.shape[1]
                weights.append(weight)
            self._tables.append(np.hstack([block for _, block in blocks]))
            # Small counts, such as an unroll factor of 3, are as good a guess as any other.
            large = ordered and values[-1] > 8
            self._irregular.append(np.array([large and not _is_power_of_two(v) for v in values]))
        self.weights = np.array(weights)
        self.groups = np.array(groups, dtype=np.intp)
        """For each column, its index in `weights`."""

    def of(self, points: Points) -> Array:
        """A row per point."""
        parts = zip(self._tables, points, strict=True)
        return np.concatenate([table.take(line, axis=0) for table, line in parts], axis=1)

    def irregularity(self, points: Points) -> Array:
        """How many of each point's sizes are not powers of two."""
        parts = zip(self._irregular, points, strict=True)
        return sum((table[line] for table, line in parts), np.zeros(points.shape[1]))


def _sizes(values: list[Any]) -> Iterator[tuple[float, Array]]:
    # A finely stepped range has room for more curvature, and each value in it matters less.
    fineness = min(len(values) / 4, 4)
    scale = np.array([math.log2(v) for v in values] if values[0] > 0 else range(len(values)))
    yield _SIZE_WEIGHT * fineness, (scale[:, None] - scale[0]) / (np.ptp(scale) or 1.0)
    powers = np.array([_is_power_of_two(value) for value in values], dtype=float)
    if np.ptp(powers):
        yield _POWER_WEIGHT, powers[:, None]
    if len(values) <= _MAX_ONE_HOT:
        yield _VALUE_WEIGHT / fineness, _one_hot(len(values))


def _one_hot(size: int) -> Array:
    """Rows at distance one from each other. Past the limit, values share rows."""
    return np.eye(min(size, _MAX_ONE_HOT))[np.arange(size) % _MAX_ONE_HOT] / math.sqrt(2)


def _is_power_of_two(value: float) -> bool:
    return value > 0 and math.log2(value).is_integer()
