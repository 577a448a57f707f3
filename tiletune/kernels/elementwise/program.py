"""What an `expr` says, before shapes are known: terms that call the functions listed here."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tiletune import bounds
from tiletune.errors import InputError, shown
from tiletune.kernels.elementwise.ops import OPS

REQUIRED = object()


class Function(NamedTuple):
    arity: int
    options: Mapping[str, Any] = {}
    """Name -> default. They follow the operands, by position or by keyword."""
    body: str = ""
    """For a convenience: its definition in terms of the operand `x` and the options."""
    in_float32: bool = False
    """Whether a 16-bit operand is widened first, because a long sum of it would overflow."""


_REDUCTION = {"axis": None, "keepdims": False}
_ROW = "axis={axis}, keepdims=True"

FUNCTIONS: dict[str, Function] = {
    **{name: Function(op.arity) for name, op in OPS.items() if op.kind == "map"},
    **dict.fromkeys(("sum", "max", "min", "mean"), Function(1, _REDUCTION)),
    "cast": Function(1, {"dtype": REQUIRED}),
    "broadcast": Function(1, {"shape": REQUIRED}),
    "reshape": Function(1, {"shape": REQUIRED}),
    "tile": Function(1, {"multiples": REQUIRED}),
    "transpose": Function(1, {"axes": None}),
    "to_nz": Function(1),
    "from_nz": Function(1, {"shape": REQUIRED}),
    "assign": Function(2),
    "uniform": Function(0, {"shape": REQUIRED}),
    "normal": Function(0, {"shape": REQUIRED}),
    "bernoulli": Function(0, {"shape": REQUIRED, "p": 0.5}),
    "dropout": Function(1, {"p": 0.5}),
    "dropout_mask": Function(1, {"mask": REQUIRED, "p": 0.5}),
    "square": Function(1, body="x*x"),
    "relu": Function(1, body="maximum(x, 0)"),
    "sigmoid": Function(1, body="1/(1+exp(-x))"),
    "silu": Function(1, body="x/(1+exp(-x))"),
    "gelu": Function(1, body=f"x*0.5*(1+erf(x*{math.sqrt(0.5)}))"),
    "gelu_tanh": Function(1, body=f"x*0.5*(1+tanh(x*{math.sqrt(2 / math.pi)}*(1+x*x*0.044715)))"),
    "fast_gelu": Function(1, body="a=abs(x); x/(1+exp(a*-1.702))*exp((x-a)*0.851)"),
    "softmax": Function(1, {"axis": (-1,)}, f"e=exp(x-max(x, {_ROW})); e/sum(e, {_ROW})", True),
    "log_softmax": Function(
        1, {"axis": (-1,)}, f"d=x-max(x, {_ROW}); d-log(sum(exp(d), {_ROW}))", True
    ),
    "rms_norm": Function(
        1, {"axis": (-1,), "eps": 1e-6}, f"x*rsqrt(mean(x*x, {_ROW})+{{eps}})", True
    ),
    "quantize": Function(
        1,
        {"axis": (-1,)},
        f"w=cast(x, float32); cast(round(w*(127/maximum(max(abs(w), {_ROW}), 1e-30))), int8)",
    ),
    "layer_norm": Function(
        1,
        {"axis": (-1,), "eps": 1e-5},
        f"d=x-mean(x, {_ROW}); d*rsqrt(mean(d*d, {_ROW})+{{eps}})",
        True,
    ),
}

GENERATORS = ("uniform", "normal", "bernoulli", "dropout")
"""The functions that draw random numbers."""


class Term(NamedTuple):
    op: str
    """A function; or `name`, `number` or `slice`, each with one option of the same name."""
    args: tuple[int, ...]
    options: tuple[tuple[str, Any], ...]

    def option(self, name: str) -> Any:
        return dict(self.options)[name]


class Program:
    """Terms without repeats, referred to by position. Operands come before their users."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.results: list[int] = []
        self.dtypes: dict[str, str] = {}
        """Of the inputs that declare one."""
        self._positions: dict[Term, int] = {}
        self._ops = 0

    def add(self, op: str, *args: int, **options: Any) -> int:
        if op == "neg" and self.terms[args[0]].op == "number":
            return self.number(-self.terms[args[0]].option("number"))
        defaults = FUNCTIONS[op].options if op in FUNCTIONS else {}
        term = Term(op, args, tuple({**defaults, **options}.items()))
        if term not in self._positions:
            self._ops += bool(args)
            check_op_count(self._ops)
            self._positions[term] = len(self.terms)
            self.terms.append(term)
        return self._positions[term]

    def name(self, name: str) -> int:
        return self.add("name", name=name)

    def number(self, value: float) -> int:
        return self.add("number", number=plain_number(value))

    def in_order(self) -> list[int]:
        """The terms that the results need, depth first: an order that depends only on what is
        computed, and not on how it was written down."""
        done: dict[int, None] = {}
        stack = self.results[::-1]
        while stack:
            waiting = [arg for arg in self.terms[stack[-1]].args if arg not in done]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                done[stack.pop()] = None
        return list(done)

    def names(self) -> list[str]:
        """The inputs and named shapes, in order of first use."""
        terms = (self.terms[position] for position in self.in_order())
        return list(dict.fromkeys(name for term in terms for name in _names_in(term)))


def plain_number(value: float) -> float:
    """One spelling per number: 2.0 is 2."""
    if abs(value) > 2**63 and isinstance(value, int):
        raise InputError(f"{shown(value)} is too large for any integer type")
    if math.isnan(value):
        raise InputError("a constant is not a number (nan)")
    return int(value) if abs(value) <= 2**63 and value == int(value) else value


def check_op_count(count: int) -> None:
    if count > bounds.GRAPH_OPS:
        raise InputError(f"it has more than the limit of {bounds.GRAPH_OPS} ops")


def _names_in(term: Term) -> Iterable[str]:
    return (v for key, v in term.options if key in ("name", "shape", "mask") and type(v) is str)
