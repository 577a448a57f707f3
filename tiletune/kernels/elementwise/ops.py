"""The ops that a graph is made of."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal[
    "input", "constant", "map", "reduce", "broadcast", "reshape", "slice", "transpose", "random"
]

FRACTAL = 16
"""The side of a block in the FRACTAL_NZ layout."""


class Op(NamedTuple):
    kind: Kind
    arity: int
    function: Callable[..., Any] | None = None
    """For a `map` or `reduce` op: what it does in NumPy, before rounding to the node's dtype."""
    takes: Literal["number", "float", "bool"] = "number"
    """What operands are converted to."""
    gives_bool: bool = False


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[float])(x)


OPS: dict[str, Op] = {
    "input": Op("input", 0),
    "constant": Op("constant", 0),
    "cast": Op("map", 1, np.asarray),
    "neg": Op("map", 1, np.negative),
    "abs": Op("map", 1, np.abs),
    "sign": Op("map", 1, np.sign),
    "floor": Op("map", 1, np.floor, "float"),
    "ceil": Op("map", 1, np.ceil, "float"),
    "round": Op("map", 1, np.rint, "float"),
    "reciprocal": Op("map", 1, np.reciprocal, "float"),
    "sqrt": Op("map", 1, np.sqrt, "float"),
    "rsqrt": Op("map", 1, lambda x: 1 / np.sqrt(x), "float"),
    "exp": Op("map", 1, np.exp, "float"),
    "log": Op("map", 1, np.log, "float"),
    "tanh": Op("map", 1, np.tanh, "float"),
    "erf": Op("map", 1, _erf, "float"),
    "sin": Op("map", 1, np.sin, "float"),
    "cos": Op("map", 1, np.cos, "float"),
    "add": Op("map", 2, np.add),
    "sub": Op("map", 2, np.subtract),
    "mul": Op("map", 2, np.multiply),
    "div": Op("map", 2, np.divide, "float"),
    "pow": Op("map", 2, np.power, "float"),
    "maximum": Op("map", 2, np.maximum),
    "minimum": Op("map", 2, np.minimum),
    "less": Op("map", 2, np.less, gives_bool=True),
    "less_equal": Op("map", 2, np.less_equal, gives_bool=True),
    "greater": Op("map", 2, np.greater, gives_bool=True),
    "greater_equal": Op("map", 2, np.greater_equal, gives_bool=True),
    "equal": Op("map", 2, np.equal, gives_bool=True),
    "not_equal": Op("map", 2, np.not_equal, gives_bool=True),
    "logical_and": Op("map", 2, np.logical_and, "bool", gives_bool=True),
    "logical_or": Op("map", 2, np.logical_or, "bool", gives_bool=True),
    "logical_not": Op("map", 1, np.logical_not, "bool", gives_bool=True),
    "where": Op("map", 3, np.where),
    "sum": Op("reduce", 1, np.add),
    "max": Op("reduce", 1, np.maximum),
    "min": Op("reduce", 1, np.minimum),
    "broadcast": Op("broadcast", 1),
    "reshape": Op("reshape", 1),
    "slice": Op("slice", 1),
    "transpose": Op("transpose", 1),
    "to_nz": Op("transpose", 1),
    "from_nz": Op("transpose", 1),
    "uniform": Op("random", 0),
    "normal": Op("random", 0),
    "bernoulli": Op("random", 0),
    "dropout": Op("random", 1),
    "dropout_mask": Op("random", 2),
}
