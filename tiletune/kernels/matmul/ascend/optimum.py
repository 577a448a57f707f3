"""Branch and bound over output tiles, then depths, then swizzles.

A bound never exceeds the cost of any config below it, so no optimum and no tie is lost.
"""

from collections.abc import Iterator

import numpy as np

from tiletune.devices.ascend import cube
from tiletune.kernels.configs import Columns, Times, take
from tiletune.kernels.matmul.ascend import candidates, traffic
from tiletune.kernels.matmul.ascend.cost import cost, launch_time, memory_time, sum_of_kinds
from tiletune.kernels.matmul.ascend.problem import BLOCK, Problem
from tiletune.kernels.matmul.ascend.tasks import task_times
from tiletune.kernels.matmul.ascend.traffic import Misses
from tiletune.kernels.rounding import round_up

# Bounds and costs round differently, so a bound has to clear the best cost by a hair.
_MARGIN = 1 + 1e-12


def cheapest(p: Problem, best_us: float) -> list[Columns]:
    """All candidates that tie for the lowest cost, given the cost of any one of them."""
    winners: list[Columns] = []
    pairs = candidates.output_tiles(p)
    pair_bounds = output_tile_bound(p, pairs)
    for some_pairs in _in_rising_order(pair_bounds, first=48, most=256):
        some_pairs = some_pairs[pair_bounds[some_pairs] <= best_us * _MARGIN]
        if not len(some_pairs):
            break
        tiles = candidates.with_depths(p, take(pairs, some_pairs))
        tile_bounds = tile_bound(p, tiles)
        for some in _in_rising_order(tile_bounds, first=4, most=128):
            some = some[tile_bounds[some] <= best_us * _MARGIN]
            if not len(some):
                break
            configs = candidates.with_swizzles(p, take(tiles, some))
            times = cost(p, configs)
            if times.min() < best_us:
                best_us, winners = times.min(), []
            if times.min() == best_us:
                winners.append(take(configs, times == best_us))
    return winners


def output_tile_bound(p: Problem, c: Columns) -> Times:
    """For any depth and swizzle: the memory system's time, or the mean core's compute."""
    chip, element_bytes = p.chip, p.element_bytes
    m_loop, n_loop = p.loops(c["m0"], c["n0"])
    rows, columns = float(round_up(p.m, BLOCK)), float(round_up(p.n, BLOCK))
    # As if a whole product were one instruction.
    multiply_us = cube.multiply_us(chip, rows, p.k, columns, element_bytes)
    feed_us = cube.feed_us(chip, rows * n_loop, p.k, columns * m_loop, element_bytes)
    cores = np.minimum(p.batch * m_loop * n_loop, chip.cube_cores)
    core_us = np.maximum(multiply_us, feed_us) * p.batch / cores
    memory_us = memory_time(p, traffic.loaded_bytes(p, m_loop, n_loop), traffic.cold_bytes(p))
    bound: Times = cube.launch_us(chip, cores) + np.maximum(core_us, memory_us)
    return bound


def tile_bound(p: Problem, c: Columns) -> Times:
    """For any swizzle: the cost with the fewest misses and the fairest deal of edge tiles."""
    t = task_times(p, c["m0"], c["k0"], c["n0"])
    return launch_time(
        p, t, _fewest_misses(p, c), lambda us: _fairest_deal(p.chip.cube_cores, t.tiles, us)
    )


def _fewest_misses(p: Problem, c: Columns) -> Misses:
    if traffic.never_misses(p):
        return traffic.misses(p, c)
    # Misses do not depend on k0, and rows that differ only in k0 are adjacent.
    is_new = (np.diff(c["m0"], prepend=0) != 0) | (np.diff(c["n0"], prepend=0) != 0)
    pairs = take(c, is_new)
    misses = traffic.misses(p, candidates.with_swizzles(p, pairs))
    _, swizzles = candidates.swizzle_counts(p, pairs)
    fewest = np.minimum.reduceat(misses, np.cumsum(swizzles) - swizzles, axis=1)
    return Misses(*fewest[:, np.cumsum(is_new) - 1])


def _fairest_deal(cores: int, tiles: Times, task_us: Times) -> Times:
    """The busiest core's time is at least this, whichever core gets which tile."""
    tasks, full_us = sum_of_kinds(tiles), task_us[0, 0]
    mean_us = sum_of_kinds(tiles * task_us) / np.minimum(tasks, cores)
    # Some cores run a task in every round. At best they share all the savings of the edge tiles.
    rounds = np.ceil(tasks / cores)
    saved_us = np.maximum(full_us - task_us, 0.0)
    shared_us = sum_of_kinds(tiles * saved_us) / (tasks - (rounds - 1) * cores)
    longest_us = rounds * full_us - np.minimum(shared_us, rounds * saved_us.max(axis=(0, 1)))
    # And some core gets its share, rounded up, of the tiles that save nothing.
    full_tiles = sum_of_kinds(tiles * (saved_us == 0))
    bound: Times = np.max([mean_us, longest_us, np.ceil(full_tiles / cores) * full_us], axis=0)
    return bound


def _in_rising_order(bounds: Times, first: int, most: int) -> Iterator[np.ndarray]:
    """Indices in growing batches: the first ones find a good cost, which prunes the rest."""
    order, size = np.argsort(bounds, kind="stable"), first
    while len(order):
        yield order[:size]
        order, size = order[size:], min(4 * size, most)
