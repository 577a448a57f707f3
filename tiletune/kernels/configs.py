"""Configs, singly and as columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = Mapping[str, Any]
"""Parameter -> value. Values are Python ints; a user's kernel may have other JSON scalars."""

Columns = Mapping[str, NDArray[Any]]
"""Parameter -> one value per config, as arrays of equal length (int64 for integers)."""

Times = NDArray[np.float64]


def grid(**values: Any) -> dict[str, NDArray[Any]]:
    """Every combination of the given values, the last parameter changing fastest."""
    axes = np.meshgrid(*map(np.asarray, values.values()), indexing="ij")
    return {name: axis.ravel() for name, axis in zip(values, axes, strict=True)}


def count(columns: Columns) -> int:
    return len(next(iter(columns.values()))) if columns else 0


def take(columns: Columns, which: Any) -> dict[str, NDArray[Any]]:
    return {name: column[which] for name, column in columns.items()}


def config_at(columns: Columns, index: int) -> dict[str, Any]:
    return {name: column.item(index) for name, column in columns.items()}


def columns_of(*configs: Config) -> dict[str, NDArray[Any]]:
    return {name: np.array([config[name] for config in configs]) for name in configs[0]}


def columns_of_any(configs: Sequence[Config], names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """For values of any type, which NumPy would otherwise turn into text."""
    columns = {}
    for name in names:
        values = [config[name] for config in configs]
        is_plain = {type(value) for value in values} in ({int}, {float}, {bool})
        columns[name] = np.array(values, dtype=None if is_plain else object)
    return columns


ConfigKey = tuple[tuple[str, Any], ...]
"""A config in a form that can be hashed."""


def key_of(config: Config) -> ConfigKey:
    return tuple(sorted(config.items()))


def row_of(columns: Columns, config: Config) -> int | None:
    if config.keys() != columns.keys():  # An engine's file may have fewer parameters, or more.
        return None
    first, *others = columns
    rows = np.flatnonzero(columns[first] == config[first])
    for name in others:
        rows = rows[columns[name][rows] == config[name]]
    return int(rows[0]) if len(rows) else None
