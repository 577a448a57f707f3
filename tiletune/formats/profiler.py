"""Rows of the Ascend profiler's kernel_details.csv, as workloads.

Shapes, types and formats list the operands with `;` between them, and the shapes come inside a
second pair of quotes: `"12,2048;5120,2048"`, `DT_BF16;DT_BF16`, `ND;ND`. The file has no
attributes, so transposes are inferred from the shapes; and no tensor's values, so attention, whose
time depends on the context lengths, cannot be read.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tiletune import dtypes
from tiletune.errors import InputError, shown
from tiletune.kernels import built_in, fields
from tiletune.kernels.base import Workload

_MATMULS = {"matmul", "matmulv2", "matmulv3", "batchmatmul", "batchmatmulv2", "batchmatmulv3"}
_CACHE_WRITES = {"reshapeandcache", "reshapeandcachendkernel", "scatterpakvcache"}
_EXPRESSIONS = {
    **{name: f"{name}(x)" for name in ("abs", "exp", "log", "sqrt", "rsqrt", "tanh", "relu")},
    **{name: f"{name}(x)" for name in ("sigmoid", "gelu")},
    **{name: f"{name}(x, y)" for name in ("maximum", "minimum")},
    **{"add": "x+y", "sub": "x-y", "mul": "x*y", "div": "x/y", "realdiv": "x/y"},
    **{"adds": "x+0.5", "muls": "x*0.5", "neg": "-x", "swish": "silu(x)", "tensormove": "x"},
    "cast": "cast(x, {output})",
}
_FRACTAL = "fractal_nz"


class _Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    layout: str

    def matrix(self) -> tuple[int, int, int]:
        """Batch, rows and columns. NZ is stored as (columns / c, rows / r, r, c)."""
        if self.layout == _FRACTAL and len(self.shape) >= 4:
            *batch, across, down, rows, columns = self.shape
            return math.prod(batch), down * rows, across * columns
        if len(self.shape) < 2:
            raise InputError(f"the shape {self.shape} is no matrix")
        return math.prod(self.shape[:-2]), self.shape[-2], self.shape[-1]

    def stores(self, stored: tuple[int, int], sizes: tuple[int, int]) -> bool:
        """Whether those are the sizes, apart from the padding of NZ to whole blocks."""
        block = max(self.shape[-2:]) if self.layout == _FRACTAL else 1
        return all(0 <= padded - size < block for padded, size in zip(stored, sizes, strict=True))


def is_modelled(operator: str) -> bool:
    name = operator.lower()
    return name in _MATMULS or name in _CACHE_WRITES or name in _EXPRESSIONS


def profiled_workload(operator: str, cells: Mapping[str, str]) -> Workload:
    """Raises `InputError` if the row is not one of our workloads."""
    name = operator.lower()
    inputs, outputs = _tensors(cells, "input"), _tensors(cells, "output")
    if name in _MATMULS:
        return _matmul(inputs, outputs[0], cells)
    if name in _CACHE_WRITES:
        return _cache_write(inputs)
    expr = _EXPRESSIONS[name].format(output=_dtype(outputs[0]))
    operands = dict(zip("xy" if "y" in expr else "x", inputs, strict=False))
    declared = "".join(
        f"{input_name}: {_dtype(tensor)}; "
        for input_name, tensor in operands.items()
        if _dtype(tensor) != _dtype(inputs[0])
    )
    given = {"expr": declared + expr, "dtype": _dtype(inputs[0])}
    return built_in("elementwise").workload(given | {n: t.shape for n, t in operands.items()})


def _matmul(inputs: list[_Tensor], output: _Tensor, cells: Mapping[str, str]) -> Workload:
    if len(inputs) < 2:
        raise InputError("it has one input")
    if _dtype(inputs[0]) == "float32" and cells.get("hf32_eligible", "").lower() == "yes":
        raise InputError("it may have run in HF32")
    (a_batch, *a), (b_batch, *b), (batch, m, n) = (t.matrix() for t in (*inputs[:2], output))
    # A square B could be either way round. Weights are usually stored transposed.
    for trans_a, trans_b in ((False, True), (False, False), (True, False), (True, True)):
        (rows, across), (depth, columns) = a[:: -1 if trans_a else 1], b[:: -1 if trans_b else 1]
        k = min(across, depth)
        if inputs[0].stores((rows, across), (m, k)) and inputs[1].stores((depth, columns), (k, n)):
            break
    else:
        raise InputError("its shapes do not multiply")
    if a_batch > 1 and b_batch == 1 and not trans_a:  # one weight for all: a taller A
        batch, m = 1, batch * m
    given = {"m": m, "k": k, "n": n, "batch": batch}
    given |= {"trans_a": trans_a, "trans_b": trans_b}
    names = {"dtype": _dtype(inputs[0]), "out_dtype": _dtype(output)}
    for field, tensor in zip(("a_format", "b_format"), inputs, strict=False):
        names[field] = "nz" if tensor.layout == _FRACTAL else "nd"
    has_bias = len(inputs) > 2 and bool(inputs[2].shape)
    return built_in("matmul").workload({**given, **names, "bias": has_bias})


def _cache_write(inputs: list[_Tensor]) -> Workload:
    key = inputs[0]
    if len(key.shape) != 3 or any(tensor.layout == _FRACTAL for tensor in inputs):
        raise InputError("its keys are not tokens x heads x head size, or its cache is NZ")
    sizes = dict(zip(("num_tokens", "num_heads", "head_size"), key.shape, strict=True))
    return built_in("reshape_and_cache").workload({**sizes, "dtype": _dtype(key)})


def _tensors(cells: Mapping[str, str], side: str) -> list[_Tensor]:
    shapes, types, layouts = (
        cells.get(f"{side}_{what}", "").strip('"').lower().split(";")
        for what in ("shapes", "data_types", "formats")
    )
    if shapes == ["n/a"] or not len(shapes) == len(types) == len(layouts):
        raise InputError(f"its {side} shapes, types and formats are missing or do not pair up")
    return [
        _Tensor(tuple(map(fields.size, shape.split(","))) if shape else (), dtype, layout)
        for shape, dtype, layout in zip(shapes, types, layouts, strict=True)
    ]


def _dtype(tensor: _Tensor) -> str:
    try:
        return dtypes.canonical(tensor.dtype.removeprefix("dt_"))
    except InputError:
        raise InputError(f"it has the type {shown(tensor.dtype.upper())}") from None
