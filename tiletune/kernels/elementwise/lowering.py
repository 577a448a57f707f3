"""A program and its shapes to a graph: conveniences are expanded, and conversions made explicit."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tiletune.errors import InputError
from tiletune.files import blamed_on
from tiletune.kernels import fields
from tiletune.kernels.elementwise.builder import Builder, Literal, Operand, is_float
from tiletune.kernels.elementwise.graph import Graph, Output
from tiletune.kernels.elementwise.ops import OPS
from tiletune.kernels.elementwise.parser import parse
from tiletune.kernels.elementwise.program import FUNCTIONS, Program, Term
from tiletune.kernels.fields import Shape, text
from tiletune.kernels.rounding import ceil_div

_definition = lru_cache(64)(parse)


def lower(program: Program, shapes: Mapping[str, Shape], dtype: str) -> Graph:
    """Raises `InputError` naming the function whose operands do not go together."""
    lowering = Lowering(program, shapes, Builder(dtype))
    for at in program.in_order():
        lowering.step(at)
    stored = [
        lowering.builder.tensor(lowering.values[at])
        for at in program.results
        if program.terms[at].op != "assign"
    ]
    names = ["out"] if len(stored) == 1 else [f"out{n}" for n in range(len(stored))]
    return lowering.builder.graph([*map(Output, names, stored), *lowering.assigned.values()])


class Lowering:
    def __init__(self, program: Program, shapes: Mapping[str, Shape], builder: Builder) -> None:
        self.program = program
        self.shapes = shapes
        self.builder = builder
        self.values: dict[int, Operand] = {}
        self.assigned: dict[str, Output] = {}

    def step(self, at: int) -> None:
        """Lower one term, after its operands."""
        if at in self.values:
            return
        term = self.program.terms[at]
        if term.op == "name":
            name = term.option("name")
            dtype = self.program.dtypes.get(name, self.builder.dtype)
            self.values[at] = self.builder.add("input", (), self.shapes[name], dtype, name=name)
        elif term.op == "number":
            self.values[at] = Literal(term.option("number"))
        else:
            with blamed_on(term.op):
                self.values[at] = self.call(term, [self.values[arg] for arg in term.args])

    def call(self, term: Term, operands: list[Operand]) -> Operand:
        builder, options = self.builder, dict(term.options)
        if term.op == "cast":
            return builder.cast(operands[0], options["dtype"])
        if term.op == "assign":
            return self.assign(*operands)
        if term.op in OPS and OPS[term.op].kind == "map":
            return builder.map(term.op, *operands)
        tensors = [builder.tensor(operand) for operand in operands]
        if "shape" in options:
            options["shape"] = self.shape(options["shape"], tensors)
        match term.op:
            case "sum" | "max" | "min":
                return builder.reduce(term.op, tensors[0], **options)
            case "mean":
                return self.mean(tensors[0], **options)
            case "slice":
                return builder.slice(tensors[0], options["slice"])
            case "uniform" | "normal" | "bernoulli":
                return self.generator(term.op, **options)
            case "dropout" | "dropout_mask":
                return self.dropout(tensors[0], **options)
            case "broadcast" | "reshape" | "tile" | "transpose" | "to_nz" | "from_nz":
                moved: int = getattr(builder, term.op)(*tensors, **options)
                return moved
        return self.expand(term.op, tensors[0], options)

    def shape(self, given: str | Shape, tensors: list[int]) -> Shape:
        if isinstance(given, str):
            return self.shapes[given]
        if given.count(-1) == 1 and tensors and 0 not in given:
            rest = self.builder.nodes[tensors[0]].elements // abs(math.prod(given))
            given = tuple(max(rest, 1) if size == -1 else size for size in given)
        return fields.shape(given)

    def expand(self, name: str, x: int, options: dict[str, Any]) -> Operand:
        function = FUNCTIONS[name]
        body = _definition(function.body.format(**options))
        inner = Lowering(body, {}, self.builder)
        inner.values[body.name("x")] = self.widened(x) if function.in_float32 else x
        for at in body.in_order():
            inner.step(at)
        result = inner.values[body.results[0]]
        return self.narrowed(result, x) if function.in_float32 else result

    def mean(self, x: int, axis: Shape | None, keepdims: bool) -> int:
        nodes = self.builder.nodes
        total = self.builder.reduce("sum", self.widened(x), axis, keepdims)
        share = Literal(nodes[total].elements / nodes[x].elements)
        return self.narrowed(self.builder.map("mul", total, share), x)

    def widened(self, x: int) -> int:
        return x if self.builder.nodes[x].dtype == "float64" else self.builder.cast(x, "float32")

    def narrowed(self, result: Operand, like: int) -> int:
        dtype = self.builder.nodes[like].dtype
        return self.builder.cast(result, dtype if is_float(dtype) else "float32")

    def assign(self, target: Operand, value: Operand) -> int:
        node = self.builder.nodes[self.builder.tensor(target)]
        if node.op != "input":
            raise InputError("its first operand must be an input")
        if node.name in self.assigned:
            raise InputError(f"{node.name} is assigned twice")
        stored = self.builder.broadcast(self.builder.cast(value, node.dtype), node.shape)
        self.assigned[node.name] = Output(node.name, stored, in_place=True)
        return stored

    def generator(self, op: str, shape: Shape, p: float = 0) -> int:
        dtype = self.builder.dtype
        if op != "bernoulli" and not is_float(dtype):
            raise InputError(f"it needs a float dtype, not {dtype}")
        return self.builder.add(op, (), shape, dtype, value=p)

    def dropout(self, x: int, p: float, mask: str | None = None) -> int:
        node = self.builder.nodes[x]
        if not is_float(node.dtype):
            raise InputError(f"it needs a float operand, not {node.dtype}")
        if p == 1:
            raise InputError("p is the share of elements dropped, and must be under 1")
        if mask is None:
            return self.builder.add("dropout", [x], node.shape, node.dtype, value=p)
        if self.shapes[mask] != node.shape:
            raise InputError(f"{mask} has one bit per element, so give {mask}={text(node.shape)}")
        packed = self.builder.add("input", (), (ceil_div(node.elements, 8),), "uint8", name=mask)
        return self.builder.add("dropout_mask", [x, packed], node.shape, node.dtype, value=p)
