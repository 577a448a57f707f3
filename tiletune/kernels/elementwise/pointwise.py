"""What a run of pointwise ops asks of an Ascend vector core: cycles, and live temporaries."""

from collections.abc import Iterable
from typing import Any

from tiletune.devices.ascend import vector
from tiletune.devices.ascend.chip import AscendChip
from tiletune.dtypes import BYTES
from tiletune.kernels.elementwise.graph import Graph, Node

# The instructions of ops that take more than one plain pass.
_INSTRUCTIONS = {
    **dict.fromkeys(("cast", "floor", "ceil", "round"), ("cast",)),
    **dict.fromkeys(("exp", "log", "sqrt"), ("exp",)),
    **dict.fromkeys(("div", "reciprocal"), ("div",)),
    **dict.fromkeys(("tanh", "sin", "cos"), ("tanh",)),
    "rsqrt": ("exp", "div"),
    "pow": ("exp", "binary", "exp"),
    "erf": ("erf",),
}


def cycles(chip: AscendChip, graph: Graph, elements: Any) -> Any:
    """All map ops of the graph, each over a tile of `elements`."""
    total = 0.0
    for node in graph.nodes:
        if node.kind == "map" and node.elements > 1:
            tensors = [operand for operand in graph.operands(node) if operand.elements > 1]
            widest = max((node, *tensors), key=lambda one: BYTES[one.dtype]).dtype
            kinds = _INSTRUCTIONS.get(node.op, ("binary" if len(tensors) > 1 else "unary",))
            total += sum(vector.instruction_cycles(chip, k, widest, elements) for k in kinds)
    return total


def most_live(graph: Graph, counted: Iterable[Node]) -> int:
    """How many of these nodes are held at once, if each op may overwrite an operand that dies."""
    nodes = set(counted)
    last_use = {arg: at for at, node in enumerate(graph.nodes) for arg in node.args}
    last_use |= {output.node: len(graph.nodes) for output in graph.outputs}
    live: set[int] = set()
    most = 0
    for at, node in enumerate(graph.nodes):
        live = {held for held in live if last_use[held] > at} | ({at} if node in nodes else set())
        most = max(most, len(live))
    return most
