"""What one task costs each pipe of its core, in MatMulV3's and CATLASS's kernels.

A task is a rectangle of the output over some of the depth. Sizes are numbers or NumPy arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.ascend import cube
from tiletune.kernels.cube.problem import BLOCK, BLOCK_BYTES, Product


class Schedule(NamedTuple):
    """How a core works through a task."""

    m0: Any
    n0: Any
    """The tile in L0C."""
    slice_depth: Any
    """Of one multiply."""
    a_depth: Any
    b_depth: Any
    """Of one load into L1."""
    piece_depth: Any
    """How much of the depth is summed in L0C before a store."""
    panel_rows: Any
    panel_columns: Any
    """A load of B serves so many rows, and one of A so many columns. Infinite if it is resident."""
    stored_bytes: Any
    """Per element."""
    out_pitch: Any
    blocked_a: Any
    blocked_b: Any
    """Whether an operand is NZ, or was repacked, so that its rows do not matter."""
    store_wait: Any
    """The share of a store that the multiplies wait for: 0 with two accumulators."""
    feed_wait: Any = 0.0
    load_wait: Any = 0.0
    """The same for moves into L0 and for loads: 0 with double buffers."""
    preloads: Any = False
    """A task's first load is made during the task before, and cores start at different depths."""
    issue_cycles: Any = 0.0


class Pipes(NamedTuple):
    a_bytes: Any
    b_bytes: Any
    stored_bytes: Any
    load_us: Any
    """With every load hitting L2."""
    feed_us: Any
    multiply_us: Any
    issue_us: Any
    store_us: Any
    first_load_us: Any
    last_store_us: Any


def pipes(p: Product, s: Schedule, rows: Any, columns: Any, depth: Any) -> Pipes:
    chip, timing, size = p.chip, p.chip.cube, p.element_bytes
    a_us, b_us, out_us = _us_per_byte(p, s)
    m_loop, n_loop = np.ceil(rows / s.m0), np.ceil(columns / s.n0)
    a_reads, b_reads = np.ceil(columns / s.panel_columns), np.ceil(rows / s.panel_rows)
    a_bytes, b_bytes = rows * a_reads * (depth * size), columns * b_reads * (depth * size)
    a_loads, b_loads = np.ceil(depth / s.a_depth), np.ceil(depth / s.b_depth)
    loads = m_loop * a_reads * a_loads + n_loop * b_reads * b_loads

    tiles, pieces = m_loop * n_loop, np.ceil(depth / s.piece_depth)
    slices = tiles * np.ceil(depth / s.slice_depth)
    slice_us = (slices - 1) / chip.clock_mhz
    high, wide = np.ceil(rows / BLOCK) * BLOCK, np.ceil(columns / BLOCK) * BLOCK
    deep = np.ceil(depth * size / BLOCK_BYTES) * (BLOCK_BYTES / size)
    feed_us = cube.feed_us(chip, high * n_loop, deep, wide * m_loop, size)
    multiply_us = cube.multiply_us(chip, high, deep, wide, size)

    stored_bytes = rows * (pieces * s.stored_bytes) * columns
    store_us = stored_bytes * out_us + tiles * (pieces * timing.request_us)
    first_a_us = np.minimum(rows, s.m0) * (np.minimum(depth, s.a_depth) * size * a_us)
    first_b_us = np.minimum(columns, s.n0) * (np.minimum(depth, s.b_depth) * size * b_us)
    return Pipes(
        a_bytes,
        b_bytes,
        stored_bytes,
        load_us=a_bytes * a_us + b_bytes * b_us + loads * timing.request_us,
        feed_us=feed_us + slice_us * timing.feed_cycles,
        multiply_us=multiply_us + slice_us * timing.multiply_cycles,
        issue_us=slices * (s.issue_cycles / chip.clock_mhz),
        store_us=store_us,
        first_load_us=first_a_us + first_b_us,
        last_store_us=store_us / (tiles * pieces),
    )


def task_us(p: Product, s: Schedule, busy: Pipes, load_us: Any) -> Any:
    """The pipes overlap, except where one has to wait for a buffer."""
    timing = p.chip.cube
    waits_us = s.feed_wait * busy.feed_us + s.store_wait * busy.store_us + s.load_wait * load_us
    multiply_us = slowest(timing.issue_exponent, busy.multiply_us, busy.issue_us) + waits_us
    overlapped_us = slowest(timing.pipe_exponent, multiply_us, busy.feed_us, load_us, busy.store_us)
    return overlapped_us + busy.first_load_us * np.where(s.preloads, 0.0, timing.restart_share)


def slowest(exponent: float, first_us: Any, *others_us: Any) -> Any:
    """A soft maximum: parts that are about equally busy hold each other up now and then."""
    longest_us = first_us
    for us in others_us:
        longest_us = np.maximum(longest_us, us)
    total = sum((us / longest_us) ** exponent for us in (first_us, *others_us))
    return longest_us * total ** (1 / exponent)


def _us_per_byte(p: Product, s: Schedule) -> tuple[Any, Any, Any]:
    """For loading A, loading B and storing."""
    chip, size = p.chip, p.element_bytes
    a_pitch, b_pitch = p.pitches
    a_run, b_run = s.m0 if p.trans_a else s.a_depth, s.b_depth if p.trans_b else s.n0
    a_rows = cube.read_factor(chip, a_run, a_pitch, size, s.preloads)
    b_rows = cube.read_factor(chip, b_run, b_pitch, size, s.preloads)
    out_rows = cube.write_factor(chip, s.n0, s.out_pitch, s.stored_bytes)
    read_us = 1 / (chip.cube.read_bytes_per_cycle * chip.clock_mhz)
    return (
        np.where(s.blocked_a | (p.m == 1), 1.0, a_rows) * read_us,
        np.where(s.blocked_b, 1.0, b_rows) * read_us,
        out_rows / (chip.cube.write_bytes_per_cycle * chip.clock_mhz),
    )
