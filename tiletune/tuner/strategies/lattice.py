"""Configs as points: each parameter's value is replaced by its index among that parameter's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.limits import Columns, count

Rows = NDArray[np.intp]
Points = NDArray[np.int32]
"""Indices of values, with a line per parameter and a column per config."""


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf


class Lattice:
    def __init__(self, configs: Columns) -> None:
        self.size = count(configs)
        self.values: dict[str, list[Any]] = {}
        """The values of each parameter that has several. Numbers are in ascending order."""
        lines = []
        for name, column in configs.items():
            values, indices = _indexed(column)
            if len(values) > 1:
                self.values[name] = values
                lines.append(indices)
        self.points: Points = np.array(lines, dtype=np.int32).reshape(len(lines), self.size)

    def nearest(self, point: Sequence[int], allowed: NDArray[np.bool_]) -> Rows:
        """The allowed rows that are fewest steps away, counting each parameter's range as one."""
        distance = np.where(allowed, np.float32(0), np.float32(np.inf))
        for line, index, values in zip(self.points, point, self.values.values(), strict=True):
            distance += np.abs(line - index).astype(np.float32) / len(values)
        return np.flatnonzero(distance == distance.min())

    def differences(self, row: int) -> NDArray[np.int16]:
        """For every row, the number of parameters in which it differs from this one."""
        total = np.zeros(self.size, dtype=np.int16)
        for line in self.points:
            total += line != line[row]
        return total


def _indexed(column: NDArray[Any]) -> tuple[list[Any], Rows]:
    if column.dtype != object:
        values = np.unique(column)
        return values.tolist(), np.searchsorted(values, column)
    distinct = list(dict.fromkeys(column.tolist()))
    if all(map(is_number, distinct)):
        distinct.sort()
    index = {value: position for position, value in enumerate(distinct)}
    return distinct, np.array([index[value] for value in column.tolist()], dtype=np.intp)
