"""What one task costs each pipe of its core, for columns of tile sizes.

Edge tiles are smaller than the rest, and so is a task's last step through K. So arrays here are
indexed [in the last row?, in the last column?, config], after [last step?] if they are per step.
"""

from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.ascend import cube
from tiletune.kernels.limits import Times, round_up
from tiletune.kernels.matmul.ascend.problem import BLOCK, Problem


class TaskTimes(NamedTuple):
    tiles: Times
    """How many tiles of each kind the output has."""
    steps: Times
    """kLoop, per config."""
    step_bytes: Times
    step_load_us: Times
    """MTE2, on an idle chip and with every load hitting L2."""
    step_multiply_us: Times
    step_feed_us: Times
    step_compute_us: Times
    """The cube and MTE1 together, overlapping as far as they can."""
    store_us: Times
    first_slice_us: Times
    """What a full tile takes longer when MTE1 and the cube start idle, per config."""

    def per_task(self, step_us: Times) -> Times:
        total: Times = step_us[0] * (self.steps - 1) + step_us[1]
        return total


def task_times(p: Problem, m0: Any, k0: Any, n0: Any) -> TaskTimes:
    chip, element_bytes = p.chip, p.element_bytes
    (rows, row_counts), (columns, column_counts) = _cut(p.m, m0), _cut(p.n, n0)
    depths, depth_counts = _cut(p.k, k0)
    a_us, b_us, out_us = transfer_us_per_byte(p, rows[0], depths[0], columns[0])
    rows, depths, steps = rows[:, None], depths[:, None, None], depth_counts[0] + 1
    depth_bytes = depths * float(element_bytes)
    fixed_us = (2 + p.bias / steps) * chip.cube.transfer_us

    padded_rows, padded_columns = round_up(rows, BLOCK), round_up(columns, BLOCK)
    padded_depths = round_up(depths, p.k_block).astype(np.float64)
    multiply = cube.multiply_us_per_depth(chip, padded_rows, padded_columns, element_bytes)
    feed = cube.feed_us_per_depth(chip, padded_rows, padded_columns, element_bytes)
    slower, faster = np.maximum(multiply, feed), np.minimum(multiply, feed)
    slice_depth = np.minimum(p.slice_depth(padded_rows, padded_columns), padded_depths)
    slices = np.ceil(padded_depths / slice_depth)
    issue_us = slices * cube.instruction_us(chip)
    # Each slice's multiply overlaps the next one's move into L0, so a short last slice has to
    # wait for a full one on the other pipe.
    before_last = (slices - 1) * slice_depth
    last_us = np.maximum(slower * (padded_depths - before_last), faster * slice_depth)
    return TaskTimes(
        tiles=p.batch * row_counts[:, None] * column_counts,
        steps=steps,
        step_bytes=(rows + columns) * depth_bytes,
        step_load_us=(rows * a_us + columns * b_us) * depth_bytes + fixed_us,
        step_multiply_us=multiply * padded_depths + issue_us,
        step_feed_us=feed * padded_depths + issue_us,
        step_compute_us=slower * before_last + last_us + issue_us,
        store_us=rows * (columns * (out_us * p.out_element_bytes)) + chip.cube.transfer_us,
        first_slice_us=faster[0, 0] * slice_depth[0, 0, 0] + cube.instruction_us(chip),
    )


def transfer_us_per_byte(p: Problem, rows: Any, depth: Any, columns: Any) -> tuple[Any, Any, Any]:
    """For loading A, loading B and storing the output, in pieces of a full tile's size."""
    chip = p.chip
    a_us = b_us = cube.plain_load_us_per_byte(chip)
    if not p.nz_a and p.m > 1:  # A single row is copied as it is.
        run, pitch = (rows, p.m) if p.trans_a else (depth, p.k)
        a_us = cube.converting_load_us_per_byte(chip, run, pitch, p.element_bytes)
    if not p.nz_b:
        run, pitch = (depth, p.k) if p.trans_b else (columns, p.n)
        b_us = cube.converting_load_us_per_byte(chip, run, pitch, p.element_bytes)
    return a_us, b_us, cube.store_us_per_byte(chip, columns, p.n, p.out_element_bytes)


def _cut(size: int, tile: Any) -> tuple[Any, Any]:
    """The lengths of a full piece and of the last one, and how many there are of each."""
    before_last = (size - 1) // tile
    lengths = np.array([np.minimum(tile, size), size - before_last * tile])
    counts = np.ones(lengths.shape)
    counts[0] = before_last
    return lengths, counts
