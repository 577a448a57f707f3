"""Configs as points: each parameter's value is replaced by its index among that parameter's."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.configs import Columns, Config, count

Rows = NDArray[np.intp]
Points = NDArray[np.integer[Any]]
"""Indices of values, with a line per parameter and a column per config."""

_MAX_NEIGHBOURS = 128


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
                # Narrow integers make the scans below several times faster.
                lines.append(indices.astype(np.min_scalar_type(len(values))))
        self.points: Points = np.array(lines) if lines else np.zeros((0, self.size), np.uint8)
        self.numeric = {name for name, values in self.values.items() if all(map(is_number, values))}
        self._indices = {n: {v: i for i, v in enumerate(vs)} for n, vs in self.values.items()}
        self._neighbours: dict[int, Rows] = {}

    def locate(self, config: Config) -> list[int] | None:
        """The point of a config from another space: a number moves to the closest value here.
        None if a parameter has no counterpart."""
        point = []
        for name, values in self.values.items():
            value: Any = config.get(name)
            if type(value) is int and value in self._indices[name]:
                point.append(self._indices[name][value])
            elif name in self.numeric and is_number(value):
                above = min(bisect_left(values, value, lo=1), len(values) - 1)
                point.append(above - (2 * value < values[above - 1] + values[above]))
            elif value in values:
                point.append(values.index(value))
            else:
                return None
        return point

    def stacked(self, points: Sequence[Sequence[int]]) -> Points:
        return np.array(points, np.intp).reshape(len(points), len(self.values)).T

    def rows_at(self, points: Points) -> Rows:
        """The row at each point, or -1 where there is none."""
        codes, order = self._sorted_codes
        rows = order[np.searchsorted(codes, _codes(points)).clip(max=self.size - 1)]
        return np.where((self.points[:, rows] == points).all(axis=0), rows, -1)

    @cached_property
    def _sorted_codes(self) -> tuple[NDArray[np.uint64], Rows]:
        codes = _codes(self.points)
        order = np.argsort(codes, kind="stable")
        return codes[order], order

    def nearest(self, point: Sequence[int], allowed: NDArray[np.bool_]) -> Rows:
        """The allowed rows that are fewest steps away, counting each parameter's range as one."""
        distance = np.where(allowed, np.float32(0), np.float32(np.inf))
        for line, index, values in zip(self.points, point, self.values.values(), strict=True):
            distance += np.abs(line - np.float32(index)) / len(values)
        return np.flatnonzero(distance == distance.min())

    def neighbours(self, row: int) -> Rows:
        """The rows that differ in one parameter. Of very many, those with the smallest change."""
        if row not in self._neighbours:
            differences = np.zeros(self.size, dtype=np.uint8)
            for line in self.points:
                differences += (line != line[row]).view(np.uint8)
            rows = np.flatnonzero(differences == 1)
            order = np.argsort(self._steps(row, rows), kind="stable")
            self._neighbours[row] = rows[order[:_MAX_NEIGHBOURS]]
        return self._neighbours[row]

    def adjacent(self, row: int) -> Rows:
        """The rows that differ in one parameter, by one step."""
        rows = self.neighbours(row)
        return np.compress(self._steps(row, rows) == 1, rows)

    def _steps(self, start: int, rows: Rows) -> Rows:
        """How many moves to an adjacent value lead from one row to each of the others."""
        moves = np.abs(self.points[:, rows] - self.points[:, [start]].astype(np.intp))
        return np.asarray(moves.sum(axis=0))


def _codes(points: Points) -> NDArray[np.uint64]:
    """A hash of each point."""
    codes = np.zeros(points.shape[1], np.uint64)
    for line in points:
        codes = codes * np.uint64(1_000_003) + line.astype(np.uint64)
    return codes


def _indexed(column: NDArray[Any]) -> tuple[list[Any], Rows]:
    if column.dtype != object:
        values = np.unique(column)
        return values.tolist(), np.searchsorted(values, column)
    distinct = list(dict.fromkeys(column.tolist()))
    if all(map(is_number, distinct)):
        distinct.sort()
    index = {value: position for position, value in enumerate(distinct)}
    return distinct, np.array([index[value] for value in column.tolist()], dtype=np.intp)
