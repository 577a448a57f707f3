"""Timing of cube cores. docs/devices.md lists the sources behind the tags.

The functions take numbers or NumPy columns. Constants marked "fitted" come from
benchmarks/fit_matmul.py, which starts from the published figure named beside them.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from tiletune.devices.ascend.chip import AscendChip

# The stride field of a converting load has 16 bits (ATB, CATLASS-DYN).
MAX_PITCH_ELEMENTS = 65535


@dataclass(frozen=True)
class CubeTiming:
    """The defaults describe Atlas A2. A device file overrides them in its `[cube]` table."""

    launch_us: float = 5.2
    """Fitted; MODELING has 5 us per matrix op."""
    core_launch_us: float = 0.0255
    """Added for each core that is started. Fitted; ATT has 16 to 33 cycles."""
    transfer_us: float = 0.14
    """Fixed cost of a load or store. Fitted; MSKPP's curves give about 0.1."""
    multiply_cycles: float = 9.0
    """Fixed cost of a cube instruction. DEVKIT-MM, case 8."""
    feed_cycles: float = 47.0
    """Fixed cost of moving its operands into L0. DEVKIT-MM, cases 0 and 1."""
    load_bytes_per_cycle: float = 150.0
    """One core reading aligned rows from L2. DEVKIT-MM: a request per 3.4 cycles, of 512 bytes."""
    min_request_bytes: float = 64.0
    """Worse alignment than this costs no more. DEVKIT-COPY: 30 GB/s a core at an odd pitch."""
    row_issue_us: float = 0.022
    """Cost of each row when rows have to be loaded one by one. DEVKIT-MM, cases 0 and 1."""
    miss_bytes_per_cycle: float = 70.0
    """A miss delays its core by a cycle per this many bytes. Gives CATLASS-DYN's 80 GB/s a core
    for aligned rows, and DEVKIT-COPY's 44 GB/s for rows of 128 bytes."""
    store_bytes_per_cycle: float = 256.0
    """L0C to GM. Fitted, up to INI's rate out of L0C; MSKPP measures 116 for a lone store."""
    unaligned_store_efficiency: float = 0.7
    """DEVKIT-GUIDE: 32-byte alignment reaches 70% of the rate."""
    gm_efficiency: float = 0.9
    """Share of the chip's GM bandwidth that a matmul's loads reach. Fitted."""
    l2_efficiency: float = 0.795
    """The same for L2. Fitted; DEVKIT-MM sustains 3.75 of about 5 TB/s."""
    contention_share: float = 0.05
    """Time lost when the cores and the memory system are equally busy. Set so that the model
    agrees best with the simulation."""
    lockstep_share: float = 0.5
    """How far the cores are in the same part of a load at once. Set in the same way."""
    warm_a_share: float = 0.6
    """An assumption about what starts in L2: A does if it is at most this share of L2, fading to
    none of it at twice the size. 0 is a cold start. A is usually the previous kernel's output."""
    warm_b_share: float = 0.109
    """The same for B, which competes with other weights. Fitted to timings that use six
    weights in turn."""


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


def memory_rates(chip: "AscendChip") -> MemoryRates:
    return MemoryRates(
        chip.l2_bytes_per_us * chip.cube.l2_efficiency,
        chip.gm_bytes_per_us * chip.cube.gm_efficiency,
        chip.clock_mhz * chip.cube.miss_bytes_per_cycle,
        writes_compete=False,
    )


def launch_us(chip: "AscendChip", tasks: Any) -> Any:
    return chip.cube.launch_us + chip.cube.core_launch_us * np.minimum(tasks, chip.cube_cores)


def macs_per_cycle(chip: "AscendChip", element_bytes: int) -> int:
    """A block of 16 x 16 results advances by 32 bytes of depth in a cycle, except in float32."""
    return chip.float32_macs_per_cycle if element_bytes == 4 else 16 * 16 * 32 // element_bytes


def plain_load_us_per_byte(chip: "AscendChip") -> float:
    """A load into L1 that needs no conversion, when it hits L2."""
    return 1 / (chip.cube.load_bytes_per_cycle * chip.clock_mhz)


def converting_load_us_per_byte(
    chip: "AscendChip", run: Any, pitch: int, element_bytes: int
) -> Any:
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


def store_us_per_byte(chip: "AscendChip", run: Any, pitch: int, element_bytes: int) -> Any:
    """Writing rows of `run` elements, `pitch` apart, from L0C."""
    aligned = _alignment_bytes(chip, run * element_bytes, pitch * element_bytes)
    worst = chip.cube.unaligned_store_efficiency
    efficiency = worst + (1 - worst) / chip.gm_alignment_bytes * aligned
    return 1 / (chip.cube.store_bytes_per_cycle * chip.clock_mhz) / efficiency


def multiply_us(chip: "AscendChip", rows: Any, depth: Any, columns: Any, element_bytes: int) -> Any:
    """One cube instruction, on sizes rounded up to whole blocks."""
    per_depth = rows * (columns / (macs_per_cycle(chip, element_bytes) * chip.clock_mhz))
    return depth * per_depth + chip.cube.multiply_cycles / chip.clock_mhz


def feed_us(chip: "AscendChip", rows: Any, depth: Any, columns: Any, element_bytes: int) -> Any:
    """MTE1 moving that instruction's operands: A into L0A, then B into L0B."""
    a_us = element_bytes / (chip.l0a_bytes_per_cycle * chip.clock_mhz)
    b_us = element_bytes / (chip.l0b_bytes_per_cycle * chip.clock_mhz)
    return depth * (rows * a_us + columns * b_us) + chip.cube.feed_cycles / chip.clock_mhz


def _alignment_bytes(chip: "AscendChip", run_bytes: Any, pitch_bytes: int) -> Any:
    """The largest power of two, up to the chip's ideal, that every row starts on a multiple of."""
    bits = run_bytes | pitch_bytes | chip.gm_alignment_bytes
    return bits & -bits
