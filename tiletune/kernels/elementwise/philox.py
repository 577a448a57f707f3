"""Philox 4x32-10 and the random values made from it.

The generator is that of Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as
1, 2, 3" (2011). Element i takes word i % 4 of counter i // 4, so no tiling can change it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDS = 10
WORDS = 4
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 32}


def philox(counters: NDArray[Any], key: tuple[int, int]) -> NDArray[np.uint32]:
    """Four words for each row of four counter words."""
    a, b, c, d = counters.astype(np.uint64).T
    for done in range(ROUNDS):
        k0, k1 = ((k + done * step) & _LOW for k, step in zip(key, _KEY_STEPS, strict=True))
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ k0, second & _LOW, (first >> 32) ^ d ^ k1, first & _LOW
    return np.stack([a, b, c, d], axis=-1).astype(np.uint32)


def uniform(seed: int, start: int, stop: int, dtype: str = "float32") -> NDArray[np.float64]:
    """Elements start..stop in [0, 1). They are exact in `dtype`, so that none rounds up to 1."""
    bits = _MANTISSA_BITS[dtype]
    values: NDArray[np.float64] = (_words(seed, start, stop) >> (32 - bits)) / 2**bits
    return values


def normal(seed: int, start: int, stop: int) -> NDArray[np.float64]:
    """Box and Muller's method: each pair of neighbouring words gives two values."""
    first = start - start % 2
    radius, turn = uniform(seed, first, stop + stop % 2).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(1 - radius)), 2 * np.pi * turn
    pairs = np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=-1)
    return pairs.ravel()[start - first : stop - first]


def _words(seed: int, start: int, stop: int) -> NDArray[np.uint32]:
    index = np.arange(start // WORDS, -(-stop // WORDS), dtype=np.uint64)
    zero = np.zeros_like(index)
    counters = np.stack([index & _LOW, index >> 32, zero, zero], axis=-1)
    return philox(counters, (seed & _LOW, seed >> 32)).ravel()[start % WORDS :][: stop - start]
