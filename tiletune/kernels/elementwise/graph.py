"""An elementwise workload as a graph of typed ops."""

import math
from typing import NamedTuple

from tiletune.kernels.elementwise.ops import OPS, Kind
from tiletune.kernels.fields import Shape


class Node(NamedTuple):
    """One tensor and the op that makes it. A scalar has the shape (1,).

    The operands of a `map` op broadcast as in NumPy and have one dtype, apart from the bool
    condition of `where`: every conversion is a `cast` node.
    """

    op: str
    args: tuple[int, ...]
    """Positions of earlier nodes."""
    shape: Shape
    dtype: str
    name: str = ""
    """Of an input."""
    value: float = 0
    """A constant's value, or a random op's probability."""
    axes: tuple[int, ...] = ()
    """The operand's axes that a reduction removes, sorted; or a transpose's permutation."""
    starts: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    """Element i of a slice is element start + i * step of its operand, along every axis."""

    @property
    def kind(self) -> Kind:
        return OPS[self.op].kind

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Output(NamedTuple):
    name: str
    """`out`; `out0`, `out1`, ... if there are several; or the input that is overwritten."""
    node: int
    in_place: bool = False


class Graph(NamedTuple):
    """Equal workloads give equal graphs. No node is repeated, and each one feeds an output."""

    nodes: tuple[Node, ...]
    """Operands come before their users."""
    outputs: tuple[Output, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The tensors that are read."""
        return tuple(node for node in self.nodes if node.op == "input")

    def operands(self, node: Node) -> list[Node]:
        return [self.nodes[position] for position in node.args]
