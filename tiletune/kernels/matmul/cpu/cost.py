"""A cache-level model of the CPU matmul, in cycles. It ranks configs; its times are rough.

Cache sizes, vector width and threads come from the device. The rates are those of one x86 server
core (AMD Zen 4), fitted to measured configs on shapes that the benchmarks do not use.
"""

from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.cpu import CpuDevice
from tiletune.kernels.limits import Columns, Times
from tiletune.kernels.matmul.cpu.problem import FLOAT_BYTES, Problem

_CLOCK_MHZ = 3200
_WAYS = 8  # assumed of L1 and L2
_LINE_BYTES = 64
_PAGE_BYTES = 4096
_FMA_LATENCY = 4


class Rates(NamedTuple):
    """Cycles, unless the name says otherwise."""

    l2_byte: float = 0.071
    l3_byte: float = 0.072
    memory_byte: float = 0.15
    l1_room_share: float = 0.78
    l2_room_share: float = 0.74
    l3_room_share: float = 0.39
    overlap_share: float = 0.15
    """Of the shorter of two activities that run side by side, what still adds to the time."""
    unaligned_factor: float = 2.8
    register_tile: float = 30
    sum_stored: float = 4.1
    sum_reduced: float = 56
    vector_copied: float = 6.5
    vector_transposed: float = 18
    a_piece_copied: float = 18
    line_fetched: float = 0.34
    restart_bytes: float = 210
    """What the hardware's prefetcher could have read in the time it takes to find a new run."""
    fetched_restart_bytes: float = 830
    streams: float = 10
    """How many runs it follows at once."""
    page_step: float = 1.2
    unfetched_memory_factor: float = 1.2
    spill_factor: float = 11
    conflict_factor: float = 0.34
    a_share: float = 0.49
    c_share: float = 0.24
    """Of the time to read A and to update C, what is not hidden behind arithmetic."""
    task: float = 320
    call: float = 3100
    handover: float = 4000
    straggling_share: float = 0.1
    """Of one task, what threads of uneven speed add at the end."""


RATES = Rates()


def cost_us(problem: Problem, device: CpuDevice, columns: Columns) -> Times:
    return _Model(problem, device, columns).cycles() / _CLOCK_MHZ


class _Model:
    """Each term is for one product of the batch on one thread, with a value per config."""

    def __init__(self, p: Problem, device: CpuDevice, c: Columns) -> None:
        self.p, self.device = p, device
        self.m, self.k, self.n = m, k, n = float(p.m), float(p.k), float(p.n)
        self.m0, self.k0, self.n0 = (
            np.minimum(c[name], size) for name, size in (("m0", m), ("k0", k), ("n0", n))
        )
        self.mr, self.nr = np.minimum(c["mr"], m), np.minimum(c["nr"], n)
        self.packs_a, self.packs_b, self.fetches = c["packA"], c["packB"], c["prefetch"]
        self.is_dot = (self.packs_b == 0) & p.trans_b
        self.is_in_place = (self.packs_b == 0) & (not p.trans_b)
        self.m_tiles, self.n_tiles = np.ceil(m / self.m0), np.ceil(n / self.n0)
        self.passes = np.ceil(k / self.k0)
        self.row_panels, self.column_panels = np.ceil(m / self.mr), np.ceil(n / self.nr)
        self.tasks = p.batch * self.m_tiles * self.n_tiles
        self.threads = np.minimum(self.tasks, device.threads)
        self.b_bytes = FLOAT_BYTES * k * n
        self.block_bytes = FLOAT_BYTES * self.k0 * np.where(self.is_dot, self.nr, self.n0)
        self.l1_bytes = RATES.l1_room_share * device.l1_bytes
        self.l2_bytes = RATES.l2_room_share * device.l2_bytes

    def cycles(self) -> Times:
        p, threads = self.p, self.threads
        total_bytes = p.batch * (self.b_bytes + FLOAT_BYTES * self.m * (self.k + self.n))
        per_byte = self.per_byte(total_bytes / threads, total_bytes)
        one = self.with_b(self.arithmetic(), per_byte) + self.packing() + self.a_and_c(per_byte)
        task_share = self.m0 * self.n0 / (p.batch * self.m * self.n)
        busiest_share = np.minimum(
            np.ceil(self.tasks / threads) * task_share, (1 - task_share) / threads + task_share
        )
        busiest_share += (threads > 1) * RATES.straggling_share * task_share
        work = p.batch * one + self.tasks * RATES.task
        cycles: Times = work * busiest_share + RATES.call + (threads > 1) * RATES.handover
        return cycles

    def arithmetic(self) -> Any:
        """The register tiles, with their operands in L1 or L2."""
        lanes, dot = self.device.lanes, self.is_dot
        per_vector = max(lanes / 16, 0.5)  # two 256-bit units, each for a load or a multiply-add
        steps = np.where(dot, np.ceil(self.k / lanes), self.k)
        across = np.where(dot, self.n, np.ceil(self.n / lanes))
        tiles = self.row_panels * self.column_panels
        multiplying = steps * np.maximum(per_vector * self.m * across, _FMA_LATENCY * tiles)

        a_loads, b_loads = steps * self.m * self.column_panels, steps * across * self.row_panels
        a_cost = np.where(dot & (self.packs_a == 0), RATES.unaligned_factor, 1)
        b_cost = np.where(self.packs_b, 1, RATES.unaligned_factor)
        loading = per_vector * (a_loads * a_cost + b_loads * b_cost)

        a_bytes = FLOAT_BYTES * self.k0 * self.m0
        a_misses = dot * a_loads * _excess(a_bytes + self.block_bytes, self.l1_bytes)
        b_misses = b_loads * _excess(self.block_bytes, self.l1_bytes)
        from_l2 = (a_misses + b_misses) * FLOAT_BYTES * lanes * RATES.l2_byte
        per_sum = np.where(dot, RATES.sum_reduced, RATES.sum_stored)
        ends = self.passes * (tiles * RATES.register_tile + self.m * across * per_sum)
        waiting = _together(loading, from_l2) + self.conflicts(a_loads, b_loads)
        return _together(multiplying, waiting) + ends + self.spills() + self.strides(tiles)

    def strides(self, tiles: Any) -> Any:
        """In place, each step goes to another row of B. The more pages, the slower that is."""
        pages = self.k0 * min(FLOAT_BYTES * self.n / _PAGE_BYTES, 1)
        doublings = np.log2(np.maximum(pages / RATES.streams, 1))
        return self.is_in_place * self.k * tiles * doublings * RATES.page_step

    def conflicts(self, a_loads: Any, b_loads: Any) -> Any:
        """Rows read side by side in place evict each other from L1 if they share few sets."""
        p, lines = self.p, self.device.l1_bytes / _LINE_BYTES
        a_room = lines * _usable(self.device.l1_bytes, 0, p.m if p.trans_a else p.k)
        a_lines = self.k0 if p.trans_a else self.mr + self.is_dot * self.nr
        misses = (1 - self.packs_a) * a_loads * _excess(a_lines, a_room)
        b_room = lines * _usable(self.device.l1_bytes, 0, p.k)
        misses += self.is_dot * b_loads * _excess(self.nr, b_room)
        return misses * _LINE_BYTES * RATES.l2_byte * RATES.conflict_factor

    def spills(self) -> Any:
        """Each row panel after the first reads B's block again, from L3 if L2 cannot hold it."""
        usable = np.where(self.is_in_place, _usable(self.device.l2_bytes, self.n0, self.p.n), 1)
        held = np.where(self.is_dot, FLOAT_BYTES * self.k0 * self.m0, self.block_bytes)
        spilled = _excess(held, self.l2_bytes * usable)
        again = self.b_bytes * (self.row_panels - self.m_tiles)
        return again * spilled * RATES.l3_byte * RATES.spill_factor

    def with_b(self, arithmetic: Any, per_byte: Any) -> Any:
        """Adds the first reading of each block. What is fetched ahead overlaps the arithmetic."""
        p, read_bytes = self.p, self.m_tiles * self.b_bytes
        run_floats, is_whole = (self.k0, self.passes) if p.trans_b else (self.n0, self.n_tiles)
        run_bytes = FLOAT_BYTES * run_floats
        long_run_bytes = np.where(is_whole == 1, self.block_bytes, run_bytes)

        # In place, a register tile reads a short piece of each of k0 rows.
        lost = self.is_in_place * _excess(self.k0, RATES.streams)
        restarts = lost / (FLOAT_BYTES * self.nr) + 1 / run_bytes
        unfetched = read_bytes * per_byte * (1 + RATES.restart_bytes * restarts)
        unfetched *= np.where(per_byte > RATES.l3_byte, RATES.unfetched_memory_factor, 1)

        blocks = np.where(self.is_dot, np.inf, self.passes * self.tasks / self.threads)
        kept = 1 - _excess((2 + self.packs_b) * self.block_bytes, self.l2_bytes)
        share = self.fetches * (1 - 1 / blocks) * kept
        fetched = read_bytes * per_byte * (1 + RATES.fetched_restart_bytes / long_run_bytes)
        arithmetic = arithmetic + self.fetches * read_bytes / _LINE_BYTES * RATES.line_fetched

        # With one row panel and no copy, even the hardware's prefetching overlaps the arithmetic.
        streaming = (1 - self.packs_b) * self.m_tiles / self.row_panels * (1 - lost)
        hidden = share * fetched + (1 - share) * streaming * unfetched
        return _together(arithmetic, hidden) + (1 - share) * (1 - streaming) * unfetched

    def packing(self) -> Any:
        p, lanes = self.p, self.device.lanes
        per_vector = RATES.vector_transposed if p.trans_b else RATES.vector_copied
        b = self.packs_b * self.m_tiles * self.k * np.ceil(self.n / lanes) * per_vector
        piece = np.where(self.is_dot, 1, self.mr) if p.trans_a else lanes
        return b + self.packs_a * self.n_tiles * self.m * self.k / piece * RATES.a_piece_copied

    def a_and_c(self, per_byte: Any) -> Any:
        """A is read once for each column of tiles, and C is updated in each pass."""
        a_bytes, c_bytes = FLOAT_BYTES * self.m * self.k, FLOAT_BYTES * self.m * self.n
        a_again = (self.n_tiles - 1) * self.per_byte(a_bytes + self.block_bytes, a_bytes)
        a_restarts = 1 + RATES.restart_bytes / (FLOAT_BYTES * self.k0)
        tile_bytes = FLOAT_BYTES * self.m0 * self.n0
        spread_bytes = tile_bytes / _usable(self.device.l2_bytes, self.n0, self.p.n)
        c_again = self.per_byte(spread_bytes + self.block_bytes, tile_bytes * self.threads)
        c_again += RATES.l2_byte * _excess(tile_bytes + self.block_bytes, self.l1_bytes)
        a = a_bytes * (per_byte + a_again) * a_restarts
        c = c_bytes * (per_byte + (self.passes - 1) * c_again)
        return RATES.a_share * a + RATES.c_share * c

    def per_byte(self, private_bytes: Any, shared_bytes: Any) -> Any:
        """To bring data into L2, when so much is in use by one core and by all."""
        l3_bytes = max(RATES.l3_room_share * self.device.l3_bytes, self.l2_bytes)
        past_l3 = _excess(shared_bytes, l3_bytes) * (RATES.memory_byte - RATES.l3_byte)
        return _excess(private_bytes, self.l2_bytes) * (RATES.l3_byte + past_l3)


def _excess(used: Any, room: Any) -> Any:
    """The share that misses: none while it fits, rising to all at twice the room."""
    return np.minimum(np.maximum(used / room - 1, 0), 1)


def _usable(cache_bytes: int, run_floats: Any, stride_floats: int) -> Any:
    """The share of a cache's sets that runs this far apart can reach."""
    period_bytes = np.gcd(FLOAT_BYTES * stride_floats, cache_bytes // _WAYS)
    return np.minimum((FLOAT_BYTES * run_floats + _LINE_BYTES) / period_bytes, 1)


def _together(one: Any, other: Any) -> Any:
    return np.maximum(one, other) + RATES.overlap_share * np.minimum(one, other)
