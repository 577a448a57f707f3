"""The NumPy reference of a graph. Every node is rounded to its dtype, once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune import dtypes
from tiletune.kernels.elementwise import philox
from tiletune.kernels.elementwise.builder import is_float
from tiletune.kernels.elementwise.graph import Graph, Node
from tiletune.kernels.elementwise.ops import FRACTAL, OPS

Array = NDArray[Any]


def evaluate(graph: Graph, inputs: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
    """The outputs by name. The inputs are left as they are, even those assigned to."""
    values = node_values(graph, inputs, seed)
    return {output.name: values[output.node].copy() for output in graph.outputs}


def node_values(graph: Graph, inputs: Mapping[str, Array], seed: int = 0) -> list[Array]:
    values: list[Array] = []
    for node in graph.nodes:
        operands = [values[arg] for arg in node.args]
        if node.op == "input":
            value = dtypes.cast(inputs[node.name], node.dtype)
        elif node.kind in ("constant", "map", "reduce"):
            value = apply(node, operands)
        elif node.kind == "random":
            value = _apply_random(node, [x.ravel() for x in operands], seed, 0, node.elements)
        else:
            value = move(node, operands[0])
        values.append(value.reshape(node.shape))
    return values


def evaluate_flat(
    graph: Graph, inputs: Mapping[str, Array], seed: int, start: int, stop: int
) -> dict[str, Array]:
    """Elements start..stop of each output, for a graph of map and random ops on one shape."""
    masks = {node.args[1] for node in graph.nodes if node.op == "dropout_mask"}
    values: list[Array] = []
    for at, node in enumerate(graph.nodes):
        operands = [values[arg] for arg in node.args]
        if node.op == "input":
            part = slice(start // 8, -(-stop // 8)) if at in masks else slice(start, stop)
            flat = np.ravel(inputs[node.name])
            values.append(dtypes.cast(flat[part] if flat.size > 1 else flat, node.dtype))
        elif node.kind == "random":
            values.append(_apply_random(node, operands, seed, start, stop))
        else:
            values.append(apply(node, operands))
    return {output.name: values[output.node] for output in graph.outputs}


def apply(node: Node, operands: Sequence[Array]) -> Array:
    """A constant, map or reduce node on whole tensors or on tiles. Reduced axes stay, as size 1."""
    function: Any = OPS[node.op].function
    if function is None:
        return dtypes.cast([node.value], node.dtype)
    # Working in float64 leaves the rounding to the cast below, and to nothing else.
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands]
    with np.errstate(all="ignore"):
        if node.kind == "reduce":
            return dtypes.cast(function.reduce(wide[0], node.axes, keepdims=True), node.dtype)
        return dtypes.cast(function(*wide), node.dtype)


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Inputs for checking a kernel. They are positive and near 1, where every op is defined."""
    generator = np.random.default_rng(seed)

    def sample(node: Node) -> Array:
        if is_float(node.dtype):
            return generator.uniform(0.25, 2, node.shape)
        low, high = {"bool": (0, 2), "uint8": (1, 256)}.get(node.dtype, (1, 8))
        return generator.integers(low, high, node.shape)

    return {node.name: dtypes.cast(sample(node), node.dtype) for node in graph.inputs}


def _apply_random(node: Node, operands: Sequence[Array], seed: int, start: int, stop: int) -> Array:
    """Elements start..stop of a random node, from flat operands that begin at `start`."""
    if node.op == "uniform":
        return dtypes.cast(philox.uniform(seed, start, stop, node.dtype), node.dtype)
    if node.op == "normal":
        return dtypes.cast(philox.normal(seed, start, stop), node.dtype)
    if node.op == "bernoulli":
        return dtypes.cast(philox.uniform(seed, start, stop) < node.value, node.dtype)
    if node.op == "dropout":
        kept = philox.uniform(seed, start, stop) >= node.value
    else:
        kept = np.unpackbits(operands[1], count=stop - start, bitorder="little") == 1
    scaled = operands[0].astype(np.float64) / (1 - node.value)
    return dtypes.cast(np.where(kept, scaled, 0), node.dtype)


def move(node: Node, x: Array) -> Array:
    match node.op:
        case "broadcast":
            return np.broadcast_to(x, node.shape)
        case "slice":
            windows = zip(node.starts, node.steps, node.shape, strict=True)
            return x[tuple(slice(first, first + step * n, step) for first, step, n in windows)]
        case "transpose":
            return x.transpose(node.axes)
        case "to_nz":
            *batch, column_blocks, row_blocks, _, _ = node.shape
            padded = np.pad(x, [(0, 0)] * len(batch) + [(0, -n % FRACTAL) for n in x.shape[-2:]])
            blocks = padded.reshape(*batch, row_blocks, FRACTAL, column_blocks, FRACTAL)
            return np.moveaxis(blocks, -2, -4)
        case "from_nz":
            *batch, rows, columns = node.shape
            padded = np.moveaxis(x, -4, -2).reshape(*batch, x.shape[-3] * FRACTAL, -1)
            return padded[..., :rows, :columns]
    return x
