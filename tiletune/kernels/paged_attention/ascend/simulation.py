"""The attention kernel as steps for the event-level simulation."""

from functools import lru_cache

from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.ascend.simulation import Buffer, Simulation, Timeline
from tiletune.devices.ascend.vector import cold_part
from tiletune.kernels.paged_attention.ascend.cost import Chunk, Tasks, bus_bytes, chunk_us
from tiletune.kernels.paged_attention.ascend.tasks import Problem
from tiletune.kernels.rounding import ceil_div


def simulate(chip: AscendChip, problem: Problem, split: int) -> Timeline:
    loads = ceil_div(ceil_div(split - 1, problem.group) + 1, problem.heads_per_load)
    chunks = problem.task_count(split) * ceil_div(problem.context, problem.chunk)
    simulation = Simulation(chip, steps=chunks * (8 * loads + 9))
    for index in range(chip.cube_cores):
        core = _Core(simulation, chip, problem, index, problem.heads_per_multiply(split))
        for sequence, heads in problem.tasks_of(index, chip.cube_cores, split):
            core.run_task(sequence, heads)
    return simulation.run(chip.mixed.launch_us)


class _Core:
    """One cube core and its vector cores."""

    def __init__(
        self, simulation: Simulation, chip: AscendChip, problem: Problem, index: int, shared: int
    ) -> None:
        self._add, self._chip, self._problem = simulation.add, chip, problem
        self._preload = simulation.preload
        cold = cold_part(chip, problem.cache_bytes, chip.mixed.warm_share)
        self._cold_tokens = cold * problem.context
        self._heads_per_multiply = shared
        self._cube = f"cube {index}"
        halves = (2 * index, 2 * index + 1) if chip.split_cores else (index,)
        self._vectors = [f"vector {half}" for half in halves]
        self._l1 = Buffer(2)
        self._task_end: list[int] = []

    def run_task(self, sequence: int, heads: range) -> None:
        """The scores of each chunk are started before the values of the one before it."""
        begun = self._add(self._cube, "S", "task", self._chip.mixed.task_us, after=self._task_end)
        context = range(self._problem.context)
        chunks = [context[at : at + self._problem.chunk] for at in context[:: self._problem.chunk]]
        weights: list[list[int]] = []
        for turn in range(len(chunks) + 1):
            if turn < len(chunks):
                scores = self._multiply("keys", sequence, heads, chunks[turn], begun, [])
                weights.append(self._on_vectors("softmax", heads, chunks[turn], scores))
            if turn > 0:
                chunk = chunks[turn - 1]
                ready = [self._handover(self._cube, weights[turn - 1])]
                output = self._multiply("values", sequence, heads, chunk, begun, ready)
                self._task_end = self._on_vectors("rescale", heads, chunk, output)

    def _multiply(
        self, name: str, sequence: int, heads: range, chunk: range, begun: int, ready: list[int]
    ) -> int:
        """Load, multiply and write out, a load's KV heads at a time. Gives the last step."""
        problem, cube = self._problem, self._cube
        span = problem.group * problem.heads_per_load
        for start in range(heads.start - heads.start % problem.group, heads.stop, span):
            first, stop = max(start, heads.start), min(start + span, heads.stop)
            kv_heads = problem.kv_heads_touched(first, stop - first)
            part = Tasks(stop - first, kv_heads, self._heads_per_multiply)
            us = _chunk_us(self._chip, problem, part, len(chunk))
            size = int(bus_bytes(self._chip, problem, part, len(chunk)))
            reads = [((name, sequence, start, chunk.start), size)]
            if chunk.start >= self._cold_tokens:
                self._preload(reads)
            free = [begun, self._l1.acquire()]
            step = self._add(cube, "MTE2", f"load {name}", us.load, after=free, reads=reads)
            step = self._add(cube, "MTE1", f"{name} to L0", us.to_l0, after=[step, *ready])
            self._l1.release(step)
            step = self._add(cube, "M", f"multiply {name}", us.multiply, after=[step])
            step = self._add(cube, "FIX", "write", us.write, after=[step])
        return step

    def _on_vectors(self, name: str, heads: range, chunk: range, written: int) -> list[int]:
        steps = []
        # The times are for the larger half of the heads; with one head fewer, for the smaller.
        for core, count in zip(self._vectors, range(len(heads), 0, -1), strict=False):
            us = _chunk_us(self._chip, self._problem, Tasks(count, 1, 1), len(chunk))
            ready = [self._handover(core, [written])]
            steps.append(self._add(core, "V", name, getattr(us, name), after=ready))
        return steps

    def _handover(self, core: str, after: list[int]) -> int:
        return self._add(core, "signal", "hand over", self._chip.mixed.handover_us, after=after)


@lru_cache(maxsize=256)
def _chunk_us(chip: AscendChip, problem: Problem, tasks: Tasks, tokens: int) -> Chunk:
    return Chunk(*map(float, chunk_us(chip, problem, tasks, tokens)))
