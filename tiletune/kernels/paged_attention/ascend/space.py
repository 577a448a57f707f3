"""The space of `headSplit`: its limits, default and plan."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tiletune.devices.ascend.chip import AscendChip
from tiletune.errors import InputError
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Columns, Config, Times
from tiletune.kernels.limits import Limit
from tiletune.kernels.paged_attention.ascend import cost
from tiletune.kernels.paged_attention.ascend.tasks import MAX_HEAD_SPLIT, PAGE_ELEMENTS, Problem
from tiletune.kernels.rounding import ceil_div
from tiletune.kernels.space import Breakdown, CostModel, Space

if TYPE_CHECKING:
    from tiletune.devices.ascend.simulation import Timeline


class AttentionSpace(Space):
    """The vendor's kernels for 910A and 310P have no `headSplit`. For those chips this assumes
    the A2 kernel, with the one vector unit that each of their cores has."""

    parameters = ("headSplit",)

    def __init__(self, workload: Workload, device: AscendChip) -> None:
        super().__init__(workload, device)
        self.chip = device
        self.problem = Problem.of(workload)
        lacks = {"bfloat16": not device.bfloat16, "float32": not device.float32_macs_per_cycle}
        if lacks.get(self.problem.dtype):
            raise InputError(
                f"the cube of {device.name} has no {self.problem.dtype}. Use dtype=float16"
            )

    @cached_property
    def model(self) -> "AttentionModel":
        return AttentionModel(self)

    def limits(self, c: Config | Columns) -> Iterator[Limit]:
        split, problem = c["headSplit"], self.problem
        yield Limit("headSplit", "headSplit", split, ">=", 1)
        yield Limit("heads", "headSplit", split, "<=", problem.heads)
        yield Limit("head buffers", "headSplit", split, "<=", MAX_HEAD_SPLIT)
        if problem.head_size == 256 and problem.page > PAGE_ELEMENTS // 256:
            yield Limit("page", "block_size", problem.page, "multiple of", 128)
        else:
            elements = problem.page * problem.head_size
            yield Limit("page", "block_size*head_size", elements, "<=", PAGE_ELEMENTS, "elements")

    def candidates(self) -> Columns:
        return {"headSplit": np.arange(1, min(self.problem.heads, MAX_HEAD_SPLIT) + 1)}

    def default(self) -> Config:
        """The vendor's heads-only rule (ATB, paged_attention_tiling_dependency.cpp), without its
        finer last round."""
        sequences, heads = self.problem.sequences, self.problem.heads
        split = min(MAX_HEAD_SPLIT, ceil_div(heads, ceil_div(self.chip.cube_cores, sequences)))
        config = {"headSplit": 8 if (sequences, heads) == (16, 32) else split}
        if refusal := self.refusal(config):
            raise InputError(f"no config fits {self.workload} on {self.chip.name}. {refusal}")
        return config

    def plan(self, config: Config) -> dict[str, Any]:
        split, problem = config["headSplit"], self.problem
        groups, tasks = ceil_div(problem.heads, split), problem.task_count(split)
        chunks = ceil_div(problem.context, problem.chunk)
        return {
            "headSplit": split,
            "headLoop": groups,
            "headTail": problem.heads - (groups - 1) * split,
            "coreLoop": tasks,
            "blockDim": min(tasks, self.chip.cube_cores),
            "headsPerMultiply": problem.heads_per_multiply(split),
            "chunkTokens": problem.chunk,
            "chunkLoop": chunks,
            "chunkTail": problem.context - (chunks - 1) * problem.chunk,
        }

    def adapt(self, config: Config) -> Iterable[Config]:
        """The same split, and the nearest ones on each side that line up with the KV heads."""
        split, group = min(config["headSplit"], self.problem.heads), self.problem.group
        aligned = [n for n in range(1, MAX_HEAD_SPLIT + 1) if n % group == 0 or group % n == 0]
        nearest = [n for n in aligned if n <= split][-1:] + [n for n in aligned if n >= split][:1]
        return [{"headSplit": n} for n in dict.fromkeys([split, *nearest])]


class AttentionModel(CostModel[AttentionSpace]):
    constants = """
        bfloat16 clock_mhz cube_cores family float32_macs_per_cycle gm_bytes_per_us
        l0b_bytes_per_cycle l2_bytes l2_bytes_per_us mixed.burst_bytes mixed.handover_us
        mixed.launch_us mixed.load_bytes_per_cycle mixed.load_cycles mixed.multiply_cycles
        mixed.task_us mixed.warm_share mixed.write_bytes_per_cycle vector.compute_scale
        vector.instruction_cycles vector.issue_cycles vector.transfer_bytes_per_cycle
    """

    def removed_by_limit(self) -> tuple[int, dict[str, int]]:
        heads = self.space.problem.heads
        return heads, {"head buffers": max(0, heads - MAX_HEAD_SPLIT)}

    def cost(self, columns: Columns) -> Times:
        splits, rows = np.unique(columns["headSplit"], return_inverse=True)
        return cost.time_us(self.space.chip, self.space.problem, tuple(splits.tolist()))[rows]

    def breakdown(self, config: Config) -> Breakdown:
        return cost.breakdown(self.space.chip, self.space.problem, config["headSplit"])

    def simulate(self, config: Config) -> "Timeline":
        from tiletune.kernels.paged_attention.ascend.simulation import simulate

        return simulate(self.space.chip, self.space.problem, config["headSplit"])
