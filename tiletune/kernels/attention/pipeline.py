"""The time of one task of an attention kernel. docs/model.md gives the formulas.

A task takes some query rows through the keys in chunks: scores on the cube, softmax on its vector
cores, values on the cube, and rescaling on the vector cores. The functions take numbers or arrays.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.ascend import vector
from tiletune.devices.ascend.chip import AscendChip
from tiletune.dtypes import BYTES
from tiletune.kernels.rounding import ceil_div, round_up

CUBE_PIPES = ("MTE2", "MTE1", "M", "FIX")
_CUBE_MACS_PER_CYCLE = 16**3
_SOFTMAX = ("unary", "binary", "binary", "exp", "binary", "cast")


class Cache(NamedTuple):
    """The keys and values of one KV head."""

    key_size: int
    value_size: int
    dtype: str
    page: int
    """Tokens that one load can fetch."""
    strided: bool
    """Whether a token's row lies apart from the next one's."""
    heads_per_load: int = 1

    @property
    def token_bytes(self) -> int:
        return (self.key_size + self.value_size) * BYTES[self.dtype]


class Rows(NamedTuple):
    """The queries of a task. A row is one head of one token."""

    total: Any
    kv_heads: Any
    per_multiply: Any


class Run(NamedTuple):
    """Equal chunks, one after another."""

    chunks: Any
    tokens: Any
    masked: bool


class Chunk(NamedTuple):
    """Microseconds for one chunk. The first two have a time for each of `CUBE_PIPES`."""

    scores: Sequence[Any]
    values: Sequence[Any]
    softmax: Any
    rescale: Any


class Task(NamedTuple):
    """Microseconds for one task, with the memory to itself."""

    total: Any
    pause: Any
    """The part of it in which nothing is loaded."""
    pipes: dict[str, Any]


def launch_us(chip: AscendChip) -> float:
    return chip.mixed.launch_us + chip.mixed.setup_us


def task_us(chip: AscendChip, cache: Cache, rows: Rows, runs: Sequence[Run]) -> Task:
    counts, tokens, masked = _stacked(rows, runs)
    chunk = chunk_us(chip, cache, rows, tokens, masked)
    cube_us = reduce(np.maximum, chunk.scores) + reduce(np.maximum, chunk.values)
    vector_us = chunk.softmax + chunk.rescale
    # Cube, vector, cube, vector; two chunks are on that way at once.
    way_us = cube_us + vector_us + 3 * chip.mixed.handover_us
    period_us = np.maximum(np.maximum(cube_us, vector_us), way_us / 2)
    both_us = [first + second for first, second in zip(chunk.scores, chunk.values, strict=True)]
    drain_us = (sum(both_us) - cube_us) / 2 / ceil_div(rows.kv_heads, cache.heads_per_load)
    fill_us = ((counts > 0) * (way_us - period_us + drain_us)).max(axis=0)
    last_us = finish_us(chip, cache, rows)
    pause_us = chip.mixed.task_us + fill_us + last_us
    busy_us = zip((*CUBE_PIPES, "V"), (*both_us, vector_us), strict=True)
    pipes = {pipe: (counts * us).sum(axis=0) for pipe, us in busy_us}
    pipes["V"] += last_us
    pipes["S"] = np.maximum(chip.mixed.task_us, rows.kv_heads * chip.mixed.kv_head_us)
    total_us = np.maximum(pause_us + (counts * period_us).sum(axis=0), pipes["S"])
    return Task(total_us, pause_us, pipes)


def finish_us(chip: AscendChip, cache: Cache, rows: Rows) -> Any:
    """The vector cores divide by the softmax's sum, narrow and store."""
    outputs = _on_one_vector(chip, rows) * round_up(cache.value_size, 16)
    return _vector_us(chip, outputs, ("div", "cast"), moved_bytes=BYTES[cache.dtype])


def chunk_us(chip: AscendChip, cache: Cache, rows: Rows, tokens: Any, masked: Any) -> Chunk:
    half = _on_one_vector(chip, rows)
    width = BYTES[cache.dtype]
    # Scale, row maximum, subtract, exponentiate, row sum and narrow, in float32.
    softmax = _vector_us(chip, half * tokens, _SOFTMAX, moved_bytes=4 + width)
    mask = _vector_us(chip, half * tokens, ("cast", "binary"), moved_bytes=width)
    outputs = half * round_up(cache.value_size, 16)
    return Chunk(
        scores=_cube_us(chip, cache, rows, tokens, cache.key_size, tokens),
        values=_cube_us(chip, cache, rows, tokens, cache.value_size, cache.value_size),
        softmax=softmax + masked * (mask + half * chip.mixed.mask_row_us),
        rescale=accumulate_us(chip, outputs),
    )


def accumulate_us(chip: AscendChip, elements: Any) -> Any:
    """One vector core loads float32 outputs, and adds them to others with a weight."""
    return _vector_us(chip, elements, ("binary", "binary"), moved_bytes=4)


def bus_bytes(chip: AscendChip, cache: Cache, kv_heads: Any, tokens: Any) -> Any:
    """What loading keys and values costs the memory system."""
    bursts = tokens if cache.strided else ceil_div(tokens, cache.page)
    lost = 2.0 * chip.mixed.burst_bytes * bursts * ceil_div(kv_heads, cache.heads_per_load)
    return float(cache.token_bytes) * kv_heads * tokens + lost


def macs_per_cycle(chip: AscendChip, dtype: str) -> int:
    return chip.float32_macs_per_cycle if dtype == "float32" else _CUBE_MACS_PER_CYCLE


def _on_one_vector(chip: AscendChip, rows: Rows) -> Any:
    return ceil_div(rows.total, 2) if chip.split_cores else rows.total


def _stacked(rows: Rows, runs: Sequence[Run]) -> tuple[Any, Any, Any]:
    """The runs along a new first axis, so that one pass prices them all."""
    shape = np.broadcast(*rows, *(part for run in runs for part in run)).shape
    counts, tokens, masked = np.empty((3, len(runs), *shape))
    for index, run in enumerate(runs):
        counts[index], tokens[index], masked[index] = run
    return counts * (tokens > 0), tokens, masked


def _cube_us(
    chip: AscendChip, cache: Cache, rows: Rows, tokens: Any, size: int, results: Any
) -> list[Any]:
    """One product of a chunk: `size` values of each token in, and `results` for each row out."""
    timing, width = chip.mixed, BYTES[cache.dtype]
    loads = ceil_div(rows.kv_heads, cache.heads_per_load) * ceil_div(tokens, cache.page)
    loaded_bytes = float(size * width) * rows.kv_heads * tokens
    load = loads * timing.load_cycles + loaded_bytes / timing.load_bytes_per_cycle
    # Each multiply brings a whole chunk of one KV head into L0B, and pads its rows to 16.
    multiplies = ceil_div(rows.total, rows.per_multiply)
    operand = round_up(tokens, 16) * float(round_up(size, 16))
    to_l0 = multiplies * operand * width / chip.l0b_bytes_per_cycle
    macs = round_up(rows.per_multiply, 16) * operand
    multiply = multiplies * (timing.multiply_cycles + macs / macs_per_cycle(chip, cache.dtype))
    written_bytes = 4.0 * rows.total * results
    write = multiplies * timing.multiply_cycles + written_bytes / timing.write_bytes_per_cycle
    return [cycles / chip.clock_mhz for cycles in (load, to_l0, multiply, write)]


def _vector_us(chip: AscendChip, elements: Any, kinds: Sequence[str], moved_bytes: int) -> Any:
    cycles = sum(
        kinds.count(kind) * vector.instruction_cycles(chip, kind, "float32", elements)
        for kind in dict.fromkeys(kinds)
    )
    moving_us = vector.transfer_us(chip, elements * float(moved_bytes))
    return cycles / chip.clock_mhz + moving_us * chip.mixed.exposed_share
