"""Adds nodes to a graph, working out and checking each one's shape and dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune import bounds, dtypes
from tiletune.errors import InputError
from tiletune.kernels import fields
from tiletune.kernels.elementwise.graph import Graph, Node, Output
from tiletune.kernels.elementwise.ops import FRACTAL, OPS
from tiletune.kernels.elementwise.program import check_op_count, plain_number
from tiletune.kernels.fields import Shape, text
from tiletune.kernels.rounding import ceil_div


class Literal(float):
    """A number that has no dtype yet: it takes that of the tensors beside it."""


Operand = int | Literal
"""A node's position, or a number."""


class Builder:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}
        self._ops = 0

    def add(self, op: str, args: Sequence[int], shape: Shape, dtype: str, **details: Any) -> int:
        node = Node(op, tuple(args), fields.check_elements(shape or (1,)), dtype, **details)
        if node not in self._positions:
            self._ops += bool(args)
            check_op_count(self._ops)
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def tensor(self, x: Operand) -> int:
        return self.cast(x, self.dtype) if isinstance(x, Literal) else x

    def cast(self, x: Operand, dtype: str) -> int:
        if isinstance(x, Literal):
            return self.add("constant", (), (1,), dtype, value=_constant(x, dtype))
        node = self.nodes[x]
        return x if node.dtype == dtype else self.add("cast", [x], node.shape, dtype)

    def map(self, name: str, *operands: Operand) -> Operand:
        op = OPS[name]
        if all(isinstance(x, Literal) for x in operands) and not op.gives_bool:
            assert op.function
            with np.errstate(all="ignore"):
                return Literal(plain_number(float(op.function(*map(float, operands)))))
        conditions = [self.cast(operands[0], "bool")] if name == "where" else []
        values = operands[len(conditions) :]
        dtype = "bool" if op.takes == "bool" else self._common_dtype(values)
        if op.takes == "float" and not is_float(dtype):
            dtype = "float32"
        elif dtype == "bool" and not (op.gives_bool or conditions):
            dtype = "int32"
        args = conditions + [self.cast(x, dtype) for x in values]
        shape = common_shape([self.nodes[x].shape for x in args])
        return self.add(name, args, shape, "bool" if op.gives_bool else dtype)

    def reduce(self, op: str, x: int, axis: Sequence[int] | None, keepdims: bool) -> int:
        if self.nodes[x].dtype == "bool":
            x = self.cast(x, "int32")
        node = self.nodes[x]
        axes = sorted(_axes(axis or range(len(node.shape)), node.shape))
        shape = [
            1 if a in axes else n for a, n in enumerate(node.shape) if keepdims or a not in axes
        ]
        return self.add(op, [x], tuple(shape), node.dtype, axes=tuple(axes))

    def broadcast(self, x: int, shape: Shape) -> int:
        node = self.nodes[x]
        if common_shape([node.shape, shape]) != shape:
            raise InputError(f"{text(node.shape)} does not broadcast to {text(shape)}")
        return x if node.shape == shape else self.add("broadcast", [x], shape, node.dtype)

    def reshape(self, x: int, shape: Shape) -> int:
        node = self.nodes[x]
        if math.prod(shape) != node.elements:
            raise InputError(f"{text(node.shape)} and {text(shape)} differ in their element count")
        if node.op == "reshape":
            return self.reshape(node.args[0], shape)
        return x if node.shape == shape else self.add("reshape", [x], shape, node.dtype)

    def tile(self, x: int, multiples: Sequence[int]) -> int:
        shape = self.nodes[x].shape
        rank = max(len(shape), len(multiples))
        pairs = list(zip(_padded(fields.shape(multiples), rank), _padded(shape, rank), strict=True))
        tiled = fields.shape([times * size for times, size in pairs])
        if all(1 in pair for pair in pairs):
            return self.broadcast(x, tiled)
        spaced = self.reshape(x, tuple(n for _, size in pairs for n in (1, size)))
        return self.reshape(self.broadcast(spaced, tuple(n for pair in pairs for n in pair)), tiled)

    def slice(self, x: int, index: Sequence[tuple[int | None, ...] | None]) -> int:
        node = self.nodes[x]
        given = [slice(*entry) for entry in index if entry]
        if len(given) > len(node.shape):
            raise InputError(f"{len(given)} slices are too many for {text(node.shape)}")
        gap = index.index(None) if None in index else len(given)
        given[gap:gap] = [slice(None)] * (len(node.shape) - len(given))
        ranges = [range(size)[part] for size, part in zip(node.shape, given, strict=True)]
        shape = tuple(map(len, ranges))
        if 0 in shape:
            raise InputError(f"it takes nothing from axis {shape.index(0)} of {text(node.shape)}")
        if shape == node.shape:
            return x
        starts = tuple(taken.start for taken in ranges)
        steps = tuple(taken.step if len(taken) > 1 else 1 for taken in ranges)
        return self.add("slice", [x], shape, node.dtype, starts=starts, steps=steps)

    def transpose(self, x: int, axes: Sequence[int] | None) -> int:
        node = self.nodes[x]
        unmoved = list(range(len(node.shape)))
        order = _axes(axes or unmoved[::-1], node.shape)
        if len(order) != len(unmoved):
            raise InputError(f"axes {axes} must name every axis of {text(node.shape)}")
        if order == unmoved:
            return x
        shape = tuple(node.shape[axis] for axis in order)
        return self.add("transpose", [x], shape, node.dtype, axes=tuple(order))

    def to_nz(self, x: int) -> int:
        return self.add("to_nz", [x], nz_shape(self.nodes[x].shape), self.nodes[x].dtype)

    def from_nz(self, x: int, shape: Shape) -> int:
        node = self.nodes[x]
        if node.shape != nz_shape(shape):
            raise InputError(
                f"{text(shape)} is stored as {text(nz_shape(shape))}, not {text(node.shape)}"
            )
        return self.add("from_nz", [x], shape, node.dtype)

    def graph(self, outputs: Sequence[Output]) -> Graph:
        """Leaves out the nodes that no output needs."""
        needed = {output.node for output in outputs}
        for position in reversed(range(len(self.nodes))):
            if position in needed:
                needed.update(self.nodes[position].args)
        new = {old: position for position, old in enumerate(sorted(needed))}
        kept = (self.nodes[old] for old in new)
        return Graph(
            tuple(node._replace(args=tuple(new[arg] for arg in node.args)) for node in kept),
            tuple(output._replace(node=new[output.node]) for output in outputs),
        )

    def _common_dtype(self, operands: Sequence[Operand]) -> str:
        found = {self.nodes[x].dtype for x in operands if not isinstance(x, Literal)}
        numbers = [x for x in operands if isinstance(x, Literal)]
        if floats := {dtype for dtype in found if is_float(dtype)}:
            if len(floats) == 1:
                return floats.pop()
            return "float64" if "float64" in floats else "float32"
        if numbers and found <= {"bool"} and is_float(self.dtype):
            return self.dtype
        if not all(number.is_integer() for number in numbers):
            return "float32"
        if numbers and found <= {"bool"}:
            return "int32"
        return str(np.result_type(*found))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def nz_shape(shape: Shape) -> Shape:
    if not 2 <= len(shape) <= bounds.RANK - 2:
        raise InputError(f"NZ takes 2 to {bounds.RANK - 2} dimensions, not {text(shape)}")
    *batch, rows, columns = shape
    return (*batch, ceil_div(columns, FRACTAL), ceil_div(rows, FRACTAL), FRACTAL, FRACTAL)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    sizes = [set(axis) - {1} for axis in zip(*(_padded(s, rank) for s in shapes), strict=True)]
    if any(len(axis) > 1 for axis in sizes):
        raise InputError(f"shapes {' and '.join(map(text, shapes))} do not broadcast")
    return tuple(max(axis, default=1) for axis in sizes)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _axes(given: Sequence[int], shape: Shape) -> list[int]:
    rank = len(shape)
    for axis in given:
        if not -rank <= axis < rank:
            raise InputError(f"{text(shape)} has no axis {axis}. Allowed: {-rank} to {rank - 1}")
    axes = [axis % rank for axis in given]
    if len(set(axes)) < len(axes):
        raise InputError(f"{tuple(given)} names an axis of {text(shape)} twice")
    return axes


def _constant(value: float, dtype: str) -> float:
    if is_float(dtype):
        return float(value)
    if dtype == "bool":
        return int(value != 0)
    bits = 8 * dtypes.BYTES[dtype]
    low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    if not low <= value < low + 2**bits:
        raise InputError(f"the constant {value:g} does not fit {dtype}")
    return int(value)
