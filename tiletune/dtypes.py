"""Element types: their names, sizes, and how NumPy stands in for them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tiletune.errors import unknown

BYTES = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}

SHORT_NAMES = {
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("i8", "s8"), "int8"),
    **dict.fromkeys(("i32", "s32"), "int32"),
    "i64": "int64",
    "u8": "uint8",
}


def canonical(name: object, allowed: tuple[str, ...] = tuple(BYTES)) -> str:
    """The full name of a dtype given by any of its usual names."""
    text = str(name).strip().lower()
    dtype = SHORT_NAMES.get(text, text)
    if dtype not in allowed:
        raise unknown("dtype", name, allowed)
    return dtype


def cast(values: ArrayLike, dtype: str) -> NDArray[Any]:
    """Round to `dtype`. NumPy has no bfloat16, so its values are held in float32."""
    if dtype != "bfloat16":
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(values).astype(dtype)
    wide = np.asarray(values).astype(np.float32)
    # Signed, since NumPy 1 would join an unsigned scalar and a Python int as floats.
    bits = wide.view(np.uint32).astype(np.int64)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    return np.where(np.isnan(wide), wide, nearest_even.astype(np.uint32).view(np.float32))
