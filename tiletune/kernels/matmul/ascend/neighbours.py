"""What the config of a nearby shape suggests for this one.

A good tile carries over in its rough size and its alignment. What does not carry over is how
evenly its tasks fill the rounds of cores, so the variants mend that, one side at a time.
"""

from collections.abc import Iterator

from tiletune.kernels.configs import Config
from tiletune.kernels.matmul.ascend.default import vendor_depth
from tiletune.kernels.matmul.ascend.problem import ACCUMULATOR_BYTES, BLOCK, Problem
from tiletune.kernels.rounding import ceil_div, round_up


def variants(p: Problem, config: Config) -> Iterator[Config]:
    if min(config["m0"], config["k0"], config["n0"]) < BLOCK:
        return
    yield config
    for m0, n0 in dict.fromkeys(_output_tiles(p, config["m0"], config["n0"])):
        yield with_tile(p, config, m0, n0)


def with_tile(p: Problem, config: Config, m0: int, n0: int) -> Config:
    """The config with another output tile, and a depth that fits beside it."""
    k0 = min(config["k0"], round_up(p.k, p.k_block))
    if k0 > p.deepest_k0(m0, n0):
        k0 = vendor_depth(p, m0, n0)
    return {**config, "m0": m0, "k0": k0, "n0": n0}


def _output_tiles(p: Problem, m0: int, n0: int) -> Iterator[tuple[int, int]]:
    m_loop, n_loop = p.loops(m0, n0)
    n0 = min(n0, round_up(p.n, BLOCK))
    yield _even(p.m, m_loop), n0
    for rows in _filling(p, p.m, n0, n_loop):
        yield rows, n0
    for loops in range(max(m_loop - 1, 1), m_loop + 2):
        rows = _even(p.m, loops)
        for columns in _filling(p, p.n, rows, loops):
            yield rows, columns


def _filling(p: Problem, size: int, other_tile: int, other_loops: int) -> Iterator[int]:
    """The smallest tiles along one side that take the fewest rounds, and one round more."""
    cores, across = p.chip.cube_cores, p.batch * other_loops
    widest = p.chip.l0c_bytes // (ACCUMULATOR_BYTES * other_tile) // BLOCK * BLOCK
    if widest:
        rounds = ceil_div(across * ceil_div(size, widest), cores)
        for tried in (rounds, rounds + 1):
            yield _even(size, tried * cores // across)


def _even(size: int, loops: int) -> int:
    """The smallest tile that covers `size` in so many loops."""
    return ((size - 1) // (loops * BLOCK) + 1) * BLOCK
