"""What a matmul computes, in plain NumPy, and inputs to try it on.

Inputs are `a`, `b` and, if the workload has them, `bias`, `weight_scale` and `token_scale`; the
output is `c`. Matrices always have a leading batch axis and are given as stored: transposed if
the workload says so, and blocked if NZ.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune import dtypes
from tiletune.kernels.base import Workload

Array = NDArray[Any]

_BLOCK_ROWS = 16
_BLOCK_ROW_BYTES = 32


def sample_inputs(workload: Workload, seed: int = 0) -> dict[str, Array]:
    random = np.random.default_rng(seed)

    def draw(dtype: str, *shape: int) -> Array:
        values = random.integers(-8, 9, shape) if dtype == "int8" else random.uniform(-1, 1, shape)
        return dtypes.cast(values, dtype)

    inputs = {}
    for name in "ab":
        dtype = workload["dtype" if name == "a" else "weight_dtype"]
        matrix = draw(dtype, workload["batch"], *_stored_shape(workload, name))
        inputs[name] = to_nz(matrix, dtype) if workload[f"{name}_format"] == "nz" else matrix
    if workload["bias"]:
        inputs["bias"] = draw(workload["dtype"], workload["n"]).astype(accumulator(workload))
    if per := workload.fields.get("weight_scale"):
        count = workload["n"] if per == "channel" else 1
        inputs["weight_scale"] = random.uniform(0.01, 0.1, count).astype(np.float32)
    if workload["token_scale"]:
        rows = workload["batch"], workload["m"], 1
        inputs["token_scale"] = random.uniform(0.5, 2, rows).astype(np.float32)
    return inputs


def reference(workload: Workload, inputs: Mapping[str, Array]) -> dict[str, Array]:
    # float64 holds every sum of int8 products exactly, and is far faster than integer matmul.
    a, b = (matrix.astype(np.float64) for matrix in operands(workload, inputs))
    return {"c": finished(workload, a @ b, inputs)}


def finished(workload: Workload, sums: Array, inputs: Mapping[str, Array]) -> Array:
    """The output, from the sums of products."""
    scale = inputs.get("weight_scale", 1) * inputs.get("token_scale", 1)
    bias = inputs.get("bias", 0)
    # An int32 bias is in the units of the sums, and a float one in those of the result.
    c = (sums + bias) * scale if workload["dtype"] == "int8" else sums * scale + bias
    return to_output(workload, c)


def operands(workload: Workload, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    """A as [batch, m, k] and B as [batch, k, n], however they are stored."""

    def plain(name: str) -> Array:
        matrix = inputs[name]
        if workload[f"{name}_format"] == "nz":
            matrix = from_nz(matrix, *_stored_shape(workload, name))
        return matrix.swapaxes(1, 2) if workload[f"trans_{name}"] else matrix

    return plain("a"), plain("b")


def accumulator(workload: Workload) -> str:
    """The type that sums, and the bias, are held in."""
    return "int32" if workload["dtype"] == "int8" else "float32"


def to_output(workload: Workload, sums: Array) -> Array:
    """Sums in the output type. An int8 output saturates."""
    out_dtype = workload["out_dtype"]
    return dtypes.cast(np.clip(sums, -128, 127) if out_dtype == "int8" else sums, out_dtype)


def to_nz(matrix: Array, dtype: str) -> Array:
    """[batch, rows, columns] as [batch, strips, rows, width]: strips 32 bytes wide, stored one
    after another and padded with zeros to whole 16-row blocks."""
    batch, rows, columns = matrix.shape
    width = _BLOCK_ROW_BYTES // dtypes.BYTES[dtype]
    padded = np.pad(matrix, ((0, 0), (0, -rows % _BLOCK_ROWS), (0, -columns % width)))
    return np.ascontiguousarray(padded.reshape(batch, padded.shape[1], -1, width).swapaxes(1, 2))


def from_nz(blocked: Array, rows: int, columns: int) -> Array:
    batch, _, padded_rows, _ = blocked.shape
    return blocked.swapaxes(1, 2).reshape(batch, padded_rows, -1)[:, :rows, :columns]


def _stored_shape(workload: Workload, name: str) -> tuple[int, int]:
    rows, columns = (workload[size] for size in ("mk" if name == "a" else "kn"))
    return (columns, rows) if workload[f"trans_{name}"] else (rows, columns)
