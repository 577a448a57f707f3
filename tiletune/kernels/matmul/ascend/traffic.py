"""How many bytes the tasks load, and how many of them miss L2."""

from typing import Any, NamedTuple

import numpy as np

from tiletune.kernels.configs import Columns, Times
from tiletune.kernels.matmul.ascend.problem import Problem

# Cores drift apart, so the loss of reuse sets in over this range of footprints, relative to L2.
_CLIFF_WIDTH = 0.3


class Misses(NamedTuple):
    """Bytes fetched from GM, per config."""

    total_bytes: Times
    first_round_bytes: Times


def warm_shares(p: Problem) -> tuple[float, float]:
    """How much of A and of B is assumed to start in L2."""

    def share(input_bytes: int, l2_share: float) -> float:
        room_bytes = l2_share * p.chip.l2_bytes
        if input_bytes > min(2 * room_bytes, p.chip.l2_bytes):
            return 0.0
        return min(2 - input_bytes / room_bytes, 1.0)

    return share(p.a_bytes, p.chip.cube.warm_a_share), share(p.b_bytes, p.chip.cube.warm_b_share)


def loaded_bytes(p: Problem, m_loop: Any, n_loop: Any) -> Any:
    """Nothing stays in L1 between tasks, so each loads its rows of A and its columns of B."""
    return float(p.a_bytes) * n_loop + float(p.b_bytes) * m_loop


def cold_inputs(p: Problem) -> tuple[float, float]:
    """The bytes of A and of B that start in GM."""
    warm_a, warm_b = warm_shares(p)
    return p.a_bytes * (1 - warm_a), p.b_bytes * (1 - warm_b)


def cold_bytes(p: Problem) -> float:
    """The misses that no order of tiles avoids."""
    return sum(cold_inputs(p))


def written_back_bytes(p: Problem) -> float:
    """Output stops in L2, and goes on to GM once later traffic evicts it."""
    return p.out_bytes * max(0.0, 1 - p.chip.l2_bytes / (p.a_bytes + p.b_bytes + p.out_bytes))


def misses(p: Problem, c: Columns) -> Misses:
    """With an LRU cache. In the words of direction 0, a band holds on to its rows of A while it
    sweeps all of B. The tasks of a round run side by side, so they fetch what they share once."""
    if never_misses(p):
        return Misses(*np.zeros((2, len(c["m0"]))))
    m_loop, n_loop = p.loops(c["m0"], c["n0"])
    direction, cores = c["swizzlDirect"], p.chip.cube_cores
    across, along = np.where(direction, (n_loop, m_loop), (m_loop, n_loop))
    # A round spans several bands if they are short.
    height = np.minimum(np.maximum(c["swizzlCount"], cores / along), across)
    band_share, rounds_per_band = height / across, height * along / cores

    cold_a, cold_b = cold_inputs(p)
    cold_held, cold_swept = np.array([[cold_a, cold_b], [cold_b, cold_a]])[:, direction] / p.batch
    first_round = np.maximum(
        cold_held * band_share + cold_swept / np.maximum(rounds_per_band, 1.0),
        (cold_a + cold_b) * np.minimum(cores / (p.batch * m_loop * n_loop), 1.0),
    )
    if _fits_l2(p):
        return Misses(np.full(len(direction), cold_a + cold_b), first_round)
    again = _fetched_again(p, direction, band_share, np.maximum(rounds_per_band, 1.0))
    return Misses(cold_a + cold_b + p.batch * again, first_round)


def never_misses(p: Problem) -> bool:
    return _fits_l2(p) and not cold_bytes(p)


def _fetched_again(p: Problem, direction: Any, band_share: Any, rounds_per_band: Any) -> Any:
    """Bytes of one product that are evicted before their next use."""
    l2_bytes, depth_bytes = p.chip.l2_bytes, float(p.k * p.element_bytes)
    held = np.where(direction, p.n, p.m) * depth_bytes
    swept = (p.m + p.n) * depth_bytes - held
    band_held, band_output = held * band_share, p.out_bytes / p.batch * band_share
    # Tasks go through K in the same order, so LRU keeps all of a round for the next, or none.
    round_bytes = band_held + (swept + band_output) / rounds_per_band
    lost = np.minimum(np.maximum((round_bytes / l2_bytes - 1) / _CLIFF_WIDTH + 0.5, 0.0), 1.0)
    # The next band runs backwards, and finds the end of the sweep still in L2.
    kept = np.minimum(np.maximum(l2_bytes - 2 * band_held, 0.0) / (swept + 2 * band_output), 1.0)
    later_bands = np.ceil(1 / band_share - 1e-9) - 1  # a whole number must not round up
    return held * (rounds_per_band - 1) * lost + swept * later_bands * (1 - kept * (1 - lost))


def _fits_l2(p: Problem) -> bool:
    """Whether one product fits whole, so that nothing is fetched twice."""
    return p.a_bytes + p.b_bytes + p.out_bytes <= p.batch * p.chip.l2_bytes
