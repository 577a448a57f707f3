"""How many bytes the tasks load, and how many of them miss L2."""

from typing import Any

import numpy as np

from tiletune.kernels.matmul.ascend.problem import Problem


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


def cold_bytes(p: Problem) -> float:
    """The misses that no order of tiles avoids."""
    warm_a, warm_b = warm_shares(p)
    return p.a_bytes * (1 - warm_a) + p.b_bytes * (1 - warm_b)


def written_back_bytes(p: Problem) -> float:
    """Output stops in L2, and goes on to GM once later traffic evicts it."""
    return p.out_bytes * max(0.0, 1 - p.chip.l2_bytes / (p.a_bytes + p.b_bytes + p.out_bytes))


def fits_l2(p: Problem) -> bool:
    """Whether one product fits whole, so that nothing is fetched twice."""
    return p.a_bytes + p.b_bytes + p.out_bytes <= p.batch * p.chip.l2_bytes


def missed_bytes(p: Problem, m0: Any, n0: Any, count: Any, direction: Any) -> Any:
    """Bytes fetched from GM, with an LRU cache.

    In the words of direction 0: a band holds on to its rows of A while it sweeps all of B. The
    tasks of one round run side by side, so they fetch what they share only once.
    """
    if fits_l2(p):
        return np.full(np.shape(count), cold_bytes(p))
    m_loop, n_loop = p.loops(m0, n0)
    across, along = np.where(direction, (n_loop, m_loop), (m_loop, n_loop))
    depth_bytes = float(p.k * p.element_bytes)
    held = np.where(direction, p.n, p.m) * depth_bytes
    swept = (p.m + p.n) * depth_bytes - held
    cores, l2_bytes = p.chip.cube_cores, p.chip.l2_bytes

    # A round spans several bands if they are short.
    height = np.minimum(np.maximum(count, cores / along), across)
    bands = np.ceil(across / height)
    rounds = np.maximum(height * along / cores, 1.0)
    band_held = held * height / across
    band_output = p.out_bytes / p.batch * height / across

    # The held rows are used again a round later, and LRU keeps all of them or none.
    round_bytes = band_held + (swept + band_output) / rounds
    held_again = np.where(round_bytes > l2_bytes, rounds - 1, 0.0)
    # The next band runs backwards, and finds the end of the sweep still in L2.
    kept = (l2_bytes - 2 * band_held) / (swept + 2 * band_output)
    swept_again = (bands - 1) * (1 - np.minimum(np.maximum(kept, 0.0), 1.0))
    return cold_bytes(p) + p.batch * (held * held_again + swept * swept_again)
