"""Timing of cube cores. docs/devices.md lists the sources behind the tags.

The functions take numbers or NumPy columns.
"""

from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.ascend.chip import AscendChip

# The stride field of a converting load has 16 bits (ATB, CATLASS-DYN).
MAX_PITCH_ELEMENTS = 65535
# MatMulV3's rule works round rows that lie a multiple of this apart (NN).
CONFLICT_PITCH_BYTES = 32768
# Whole rows of up to this size, in whole blocks, load as one run (NN).
MERGED_ROW_BYTES = 384


class MemoryRates(NamedTuple):
    l2_bytes_per_us: float
    gm_bytes_per_us: float
    core_miss_bytes_per_us: float
    writes_compete: bool = True
    """Whether writes into L2 take time from reads."""

    def shared_us(self, l2_bytes: Any, gm_bytes: Any) -> Any:
        """Time of the memory system that all cores share. Published matmul timings show that
        hits and misses add up, and do not overlap."""
        return l2_bytes / self.l2_bytes_per_us + gm_bytes / self.gm_bytes_per_us


def memory_rates(chip: AscendChip) -> MemoryRates:
    return MemoryRates(
        chip.l2_bytes_per_us * chip.cube.l2_efficiency,
        chip.gm_bytes_per_us * chip.cube.gm_efficiency,
        chip.clock_mhz * chip.cube.miss_bytes_per_cycle,
        writes_compete=False,
    )


def launch_us(chip: AscendChip, tasks: Any) -> Any:
    return chip.cube.launch_us + chip.cube.core_launch_us * np.minimum(tasks, chip.cube_cores)


def macs_per_cycle(chip: AscendChip, element_bytes: int) -> int:
    """A block of 16 x 16 results advances by 32 bytes of depth in a cycle, except in float32."""
    return chip.float32_macs_per_cycle if element_bytes == 4 else 16 * 16 * 32 // element_bytes


def plain_load_us_per_byte(chip: AscendChip) -> float:
    """A load into L1 that needs no conversion, when it hits L2."""
    return 1 / (chip.cube.load_bytes_per_cycle * chip.clock_mhz)


def converting_load_us_per_byte(chip: AscendChip, run: Any, pitch: int, element_bytes: int) -> Any:
    """A load of rows of `run` elements that lie `pitch` elements apart, when it hits L2.

    It is cut into requests no larger than the alignment of its rows, and each takes equally long.
    """
    run_bytes = run * element_bytes
    aligned = _alignment_bytes(chip, run_bytes, pitch * element_bytes)
    smallest = min(chip.cube.min_request_bytes, chip.gm_alignment_bytes)
    request_bytes = np.minimum(np.maximum(aligned, smallest), run_bytes)
    us_per_byte = plain_load_us_per_byte(chip) * chip.gm_alignment_bytes / request_bytes
    if pitch > MAX_PITCH_ELEMENTS:
        return us_per_byte + chip.cube.row_issue_us / run_bytes
    return us_per_byte


def store_us_per_byte(chip: AscendChip, run: Any, pitch: int, element_bytes: int) -> Any:
    """Writing rows of `run` elements, `pitch` apart, from L0C."""
    aligned = _alignment_bytes(chip, run * element_bytes, pitch * element_bytes)
    worst = chip.cube.unaligned_store_efficiency
    efficiency = worst + (1 - worst) / chip.gm_alignment_bytes * aligned
    return 1 / (chip.cube.store_bytes_per_cycle * chip.clock_mhz) / efficiency


def read_factor(chip: AscendChip, run: Any, pitch: int, element_bytes: int, staggered: Any) -> Any:
    """How much longer than a plain copy a converting load takes, for rows of `run` elements that
    lie `pitch` apart. Cores that start at different depths are spread over the memory channels."""
    timing, pitch_bytes = chip.cube, pitch * element_bytes
    run_bytes = np.minimum(run, pitch) * element_bytes
    shares = timing.read_line_share, timing.read_pitch_share
    factor = _row_factor(chip, run_bytes, pitch_bytes, *shares)
    if pitch_bytes <= MERGED_ROW_BYTES and pitch_bytes % 32 == 0:
        return np.where(run_bytes == pitch_bytes, 1.0, factor)
    if pitch_bytes % CONFLICT_PITCH_BYTES == 0:
        factor = factor * np.where(staggered, 1.0, 1 + timing.conflict_share)
    if pitch > MAX_PITCH_ELEMENTS:
        row_bytes = timing.row_issue_us * timing.read_bytes_per_cycle * chip.clock_mhz
        return factor + row_bytes / run_bytes
    return factor


def write_factor(chip: AscendChip, run: Any, pitch: Any, element_bytes: Any) -> Any:
    """The same for a store from L0C."""
    shares = chip.cube.write_line_share, chip.cube.write_pitch_share
    run_bytes = np.minimum(run, pitch) * element_bytes
    return _row_factor(chip, run_bytes, pitch * element_bytes, *shares)


def multiply_us(chip: AscendChip, rows: Any, depth: Any, columns: Any, element_bytes: int) -> Any:
    """One cube instruction, on sizes rounded up to whole blocks."""
    per_depth = rows * (columns / (macs_per_cycle(chip, element_bytes) * chip.clock_mhz))
    return depth * per_depth + chip.cube.multiply_cycles / chip.clock_mhz


def feed_us(chip: AscendChip, rows: Any, depth: Any, columns: Any, element_bytes: int) -> Any:
    """MTE1 moving that instruction's operands: A into L0A, then B into L0B."""
    a_us = element_bytes / (chip.l0a_bytes_per_cycle * chip.clock_mhz)
    b_us = element_bytes / (chip.l0b_bytes_per_cycle * chip.clock_mhz)
    return depth * (rows * a_us + columns * b_us) + chip.cube.feed_cycles / chip.clock_mhz


def _row_factor(
    chip: AscendChip, run_bytes: Any, pitch_bytes: Any, line_share: float, pitch_share: float
) -> Any:
    """Rows pay for the whole lines that they touch, or for being cut at their pitch's alignment."""
    line = chip.gm_alignment_bytes
    touched_bytes = run_bytes + line - _alignment_bytes(chip, run_bytes, pitch_bytes)
    piece_bytes = np.maximum(_alignment_bytes(chip, 0, pitch_bytes), chip.cube.min_request_bytes)
    by_lines = line_share * (touched_bytes / run_bytes - 1)
    return 1 + np.maximum(by_lines, pitch_share * (line / piece_bytes - 1))


def _alignment_bytes(chip: AscendChip, run_bytes: Any, pitch_bytes: Any) -> Any:
    """The largest power of two, up to the chip's ideal, that every row starts on a multiple of."""
    bits = run_bytes | pitch_bytes | chip.gm_alignment_bytes
    return bits & -bits
