"""The time of decode attention. docs/model.md gives the formulas.

Every sequence is taken to be `context` long.
"""

import math
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.devices.ascend import vector
from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.ascend.mixed import shared_us
from tiletune.dtypes import BYTES
from tiletune.kernels.configs import Times
from tiletune.kernels.paged_attention.ascend.tasks import Problem
from tiletune.kernels.rounding import ceil_div, round_up
from tiletune.kernels.space import Breakdown

_CUBE_MACS_PER_CYCLE = 16**3
_CYCLE_LIMIT = 1024  # a core's tasks repeat; a longer cycle is taken to repeat from here


class Tasks(NamedTuple):
    """Numbers, or arrays of one shape, that describe tasks."""

    heads: Any
    kv_heads: Any
    heads_per_multiply: Any


class Chunk(NamedTuple):
    """Microseconds for one chunk. The cube's four are spent twice: on keys, and on values."""

    load: Any
    to_l0: Any
    multiply: Any
    write: Any
    softmax: Any
    rescale: Any


class Cores(NamedTuple):
    """Arrays over (config, core)."""

    busy_us: Times
    pipe_us: dict[str, Times]


def time_us(chip: AscendChip, problem: Problem, splits: tuple[int, ...]) -> Times:
    times: Times = _cores(chip, problem, splits).busy_us.max(axis=-1, initial=0.0)
    return chip.mixed.launch_us + times


def breakdown(chip: AscendChip, problem: Problem, split: int) -> Breakdown:
    cores = _cores(chip, problem, (split,))
    busiest = int(np.argmax(cores.busy_us))
    queries = problem.sequences * problem.heads
    return Breakdown(
        pipe_us={pipe: float(us[0, busiest]) for pipe, us in cores.pipe_us.items()},
        core_us=cores.busy_us[0].tolist(),
        launch_us=chip.mixed.launch_us,
        l2_hit_rate=1.0 - _miss_rate(chip, problem, split),
        operations=4.0 * queries * problem.context * problem.head_size,
        compulsory_bytes=float(problem.cache_bytes + 2 * queries * problem.head_bytes),
        peak_operations_per_us=2.0 * _macs(chip, problem) * chip.cube_cores * chip.clock_mhz,
        peak_bytes_per_us=chip.gm_bytes_per_us,
    )


def chunk_us(chip: AscendChip, problem: Problem, tasks: Tasks, tokens: int) -> Chunk:
    timing, depth = chip.mixed, round_up(problem.head_size, 16)
    loads = ceil_div(tasks.kv_heads, problem.heads_per_load) * ceil_div(tokens, problem.page)
    load = loads * timing.load_cycles
    load = load + tasks.kv_heads * float(tokens * problem.head_bytes) / timing.load_bytes_per_cycle
    # Each multiply brings a whole chunk of one KV head into L0B, and pads its rows to 16.
    multiplies = ceil_div(tasks.heads, tasks.heads_per_multiply)
    operand = float(round_up(tokens, 16) * depth)
    to_l0 = multiplies * operand * BYTES[problem.dtype] / chip.l0b_bytes_per_cycle
    macs = round_up(tasks.heads_per_multiply, 16) * operand
    multiply = multiplies * (timing.multiply_cycles + macs / _macs(chip, problem))
    written_bytes = tasks.heads * 4 * (tokens + depth) / 2
    write = multiplies * timing.multiply_cycles + written_bytes / timing.write_bytes_per_cycle
    rows = ceil_div(tasks.heads, 2) if chip.split_cores else tasks.heads
    return Chunk(
        load=load / chip.clock_mhz,
        to_l0=to_l0 / chip.clock_mhz,
        multiply=multiply / chip.clock_mhz,
        write=write / chip.clock_mhz,
        softmax=_softmax_us(chip, problem, rows * tokens),
        rescale=_vector_us(chip, rows * depth, ("binary", "binary"), moved_bytes=4),
    )


def bus_bytes(chip: AscendChip, problem: Problem, tasks: Tasks, tokens: int) -> Any:
    """Memory traffic of a task's keys. A head's rows lie apart unless there is only one head."""
    size = tasks.kv_heads * float(tokens * problem.head_bytes)
    loads = ceil_div(tasks.kv_heads, problem.heads_per_load)
    contiguous = problem.kv_heads <= problem.heads_per_load
    bursts = np.where(
        contiguous & (tasks.kv_heads == problem.kv_heads), ceil_div(tokens, problem.page), tokens
    )
    return size + loads * bursts * chip.mixed.burst_bytes


def _macs(chip: AscendChip, problem: Problem) -> int:
    return chip.float32_macs_per_cycle if problem.dtype == "float32" else _CUBE_MACS_PER_CYCLE


def _softmax_us(chip: AscendChip, problem: Problem, scores: Any) -> Any:
    """Scale, row maximum, subtract, exponentiate, row sum and narrow, in float32."""
    kinds: tuple[str, ...] = ("unary", "binary", "binary", "exp", "binary", "cast")
    width = BYTES[problem.dtype]
    if problem.mask:
        return _vector_us(chip, scores, (*kinds, "cast", "binary"), moved_bytes=4 + 2 * width)
    return _vector_us(chip, scores, kinds, moved_bytes=4 + width)


def _vector_us(chip: AscendChip, elements: Any, kinds: tuple[str, ...], moved_bytes: int) -> Any:
    cycles = sum(vector.instruction_cycles(chip, kind, "float32", elements) for kind in kinds)
    return cycles / chip.clock_mhz + vector.transfer_us(chip, elements * float(moved_bytes))


def _cores(chip: AscendChip, problem: Problem, splits: tuple[int, ...]) -> Cores:
    tasks, counts = dealt(problem, splits, chip.cube_cores)

    def per_core(per_task: Times) -> Times:
        total: Times = (counts * per_task[:, None, :]).sum(axis=-1)
        return total

    missed = np.array([_miss_rate(chip, problem, split) for split in splits])[:, None]
    us_per_byte = missed / chip.gm_bytes_per_us + (1 - missed) / chip.l2_bytes_per_us
    memory_us = 2 * bus_bytes(chip, problem, tasks, problem.context) * us_per_byte
    streaming_us, pause_us, pipe_us = _task_us(chip, problem, tasks)
    alone_us = per_core(streaming_us)
    together_us = shared_us(alone_us, per_core(memory_us))
    pipes = {pipe: per_core(busy_us) for pipe, busy_us in pipe_us.items()}
    pipes["MTE2"] += together_us - alone_us
    # Cores change tasks at about the same moments, so none fills another's pause.
    return Cores(together_us + per_core(pause_us), pipes)


def _task_us(
    chip: AscendChip, problem: Problem, tasks: Tasks
) -> tuple[Times, Times, dict[str, Times]]:
    """With the memory to itself: a task's time while it loads, the time before and after that,
    and the busy time of each pipe."""
    full, tail = divmod(problem.context, problem.chunk)
    streaming_us: Any = 0.0
    pause_us: Any = 0.0
    busy_us: dict[str, Any] = defaultdict(float)
    for count, tokens in ((full, problem.chunk), (1, tail)):
        if not count * tokens:
            continue
        chunk = chunk_us(chip, problem, tasks, tokens)
        cube = {"MTE2": chunk.load, "MTE1": chunk.to_l0, "M": chunk.multiply, "FIX": chunk.write}
        cube_us = np.maximum.reduce(list(cube.values()))
        vector_us = chunk.softmax + chunk.rescale
        # Cube, vector, cube, vector; two chunks are on that way at once.
        way_us = 2 * cube_us + vector_us + 3 * chip.mixed.handover_us
        period_us = np.maximum(np.maximum(2 * cube_us, vector_us), way_us / 2)
        streaming_us = streaming_us + count * period_us
        drain_us = (sum(cube.values()) - cube_us) / ceil_div(tasks.kv_heads, problem.heads_per_load)
        pause_us = np.maximum(pause_us, chip.mixed.task_us + way_us - period_us + drain_us)
        for pipe, pipe_us in cube.items():
            busy_us[pipe] += 2 * count * pipe_us
        busy_us["V"] += count * vector_us
    return streaming_us, pause_us, busy_us


def _miss_rate(chip: AscendChip, problem: Problem, split: int) -> float:
    """The share of cache loads that go to GM.

    Tasks that share a KV head are neighbours, so in one round they read it together and only one
    misses; in the next round it is gone if a round's data outgrows L2.
    """
    groups = ceil_div(problem.heads, split)
    shared_edges = ceil_div(problem.heads, math.lcm(split, problem.group)) - 1
    touched = groups + problem.kv_heads - 1 - shared_edges
    missed = problem.kv_heads * vector.cold_part(chip, problem.cache_bytes, chip.mixed.warm_share)
    tasks = problem.task_count(split)
    rounds = ceil_div(tasks, chip.cube_cores)
    round_bytes = problem.cache_bytes * chip.cube_cores / tasks
    if round_bytes > chip.l2_bytes and chip.cube_cores % groups:
        missed += (touched - problem.kv_heads) * (rounds - 1) / max(tasks - 1, 1)
    return float(missed / touched)


@lru_cache(maxsize=1024)
def dealt(problem: Problem, splits: tuple[int, ...], cores: int) -> tuple[Tasks, Times]:
    """The three kinds of task of each split, and how many of each kind each core gets.

    The kinds: a full group of heads, one that straddles one more KV head, and the last group.
    """
    split = np.array(splits, dtype=np.int64)
    last_heads = (problem.heads - 1) % split + 1
    fewest = ceil_div(split, problem.group)
    last = problem.kv_heads_touched(problem.heads - last_heads, last_heads)
    tasks = Tasks(
        heads=np.stack([split, split, last_heads], axis=-1),
        kv_heads=np.stack([fewest, fewest + 1, last], axis=-1),
        heads_per_multiply=np.array([problem.heads_per_multiply(n) for n in splits])[:, None],
    )
    counts = np.array([_counts(problem, n, cores) for n in splits], dtype=np.float64)
    return tasks, counts.reshape(len(splits), cores, 3)


def _counts(problem: Problem, split: int, cores: int) -> NDArray[np.int64]:
    groups = ceil_div(problem.heads, split)
    cycle = min(groups // math.gcd(groups, cores), _CYCLE_LIMIT)
    core, turn = np.arange(cores)[:, None], np.arange(cycle)
    times = ceil_div(ceil_div(problem.task_count(split) - core, cores) - turn, cycle)
    group = (core + cores * turn) % groups
    straddles = problem.kv_heads_touched(group * split, split) - ceil_div(split, problem.group)
    kind = np.where(group == groups - 1, 2, straddles)
    return np.stack([(times * (kind == n)).sum(axis=1) for n in range(3)], axis=-1)
