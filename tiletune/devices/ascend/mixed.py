"""Timing of kernels that hand work between cube and vector cores.

Constants marked "fitted" come from benchmarks/fit_vector.py.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MixedTiming:
    """The defaults describe Atlas A2. A device file overrides them in its `[mixed]` table."""

    launch_us: float = 8.0
    """Starting both kinds of core: 1 + 7 us with all in use (CATLASS-DYN)."""
    task_us: float = 2.5
    """Reading a task's block table and query, and writing its output. Fitted."""
    handover_us: float = 0.3
    """A store to the GM workspace, a cross-core signal and a load, at 0.1 us each (MSKPP)."""
    load_cycles: float = 100.0
    """Fixed cost of a load while others are in flight. A guess: half of MSKPP's latency."""
    load_bytes_per_cycle: float = 64.0
    """One core's loads of rows as short as a head. DEVKIT-COPY's L2 re-reads reach 68."""
    burst_bytes: float = 138.0
    """Memory time lost on each strided row of the cache. Fitted."""
    multiply_cycles: float = 60.0
    """Fixed cost of a small matrix instruction (DEVKIT-MM, 64 x 64 x 64 blocks)."""
    write_bytes_per_cycle: float = 116.0
    """L0C to GM: 200 GiB/s on one core (MSKPP)."""
    warm_share: float = 0.0
    """An assumption: a KV cache of up to this share of L2 starts there. In a running model the
    other layers have pushed it out."""


def shared_us(alone_us: NDArray[np.float64], memory_us: NDArray[np.float64]) -> NDArray[np.float64]:
    """When each core ends, if cores (the last axis) share the memory.

    Each core would take `alone_us`, and occupy the whole memory for `memory_us` of it. While the
    running cores ask for more than there is, all slow down alike; so a last round on a few cores
    runs at their own speed, and cannot use the bandwidth that the others leave.
    """
    order = np.argsort(alone_us, axis=-1, kind="stable")
    ends_us = np.take_along_axis(alone_us, order, axis=-1)
    demand = np.take_along_axis(memory_us, order, axis=-1) / np.maximum(ends_us, 1e-300)
    running_demand = np.cumsum(demand[..., ::-1], axis=-1)[..., ::-1]
    stretches_us = np.diff(ends_us, axis=-1, prepend=0.0) * np.maximum(running_demand, 1.0)
    np.put_along_axis(ends_us, order, np.cumsum(stretches_us, axis=-1), axis=-1)
    return ends_us
