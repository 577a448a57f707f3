"""Named limits. Each is written once, and works on one config or on columns of them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Config = Mapping[str, Any]
"""Parameter -> value. Values are Python ints; a user's kernel may have other JSON scalars."""

Columns = Mapping[str, NDArray[Any]]
"""Parameter -> one value per config, as arrays of equal length (int64 for integers)."""

Times = NDArray[np.float64]


class Limit(NamedTuple):
    """`Limit("L0C", "4*m0*n0", 4 * m0 * n0, "<=", 131072, "bytes")`.

    `explain` shows a limit in bytes as a buffer's use against its capacity.
    """

    name: str
    formula: str
    value: Any
    rule: Literal["<=", ">=", "multiple of", "true"]
    bound: Any = None
    unit: str = ""

    def holds(self) -> Any:
        if self.rule == "<=":
            return self.value <= self.bound
        if self.rule == ">=":
            return self.value >= self.bound
        if self.rule == "multiple of":
            return self.value % self.bound == 0
        return self.value

    def refusal(self) -> str:
        if self.rule == "true":
            return f"{self.name}: {self.formula} does not hold"
        amount = f"{self.value} {self.unit}".rstrip()
        fault = {"<=": "over", ">=": "under", "multiple of": "not a multiple of"}[self.rule]
        return f"{self.name}: {self.formula} = {amount}, {fault} {self.bound}"


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def round_up(a: Any, step: Any) -> Any:
    return -(-a // step) * step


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
