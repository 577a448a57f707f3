"""Runs a plan in NumPy as the kernel does: task by task, with a running softmax over chunks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune import dtypes
from tiletune.kernels.paged_attention.ascend.tasks import Problem
from tiletune.kernels.space import Arrays


def execute(space, config, inputs):
    problem, plan = space.problem, space.plan(config)
    # Adding into zeros, so that a head done twice shows as plainly as one left out.
    output = np.zeros(inputs["query"].shape, dtype=np.float32)
    step = plan["headsPerMultiply"]
    for core in range(plan["blockDim"]):
        for sequence, heads in problem.tasks_of(core, plan["blockDim"], plan["headSplit"]):
            for first in heads[::step]:
                rows = slice(first, min(first + step, heads.stop))
                output[sequence, rows] += _attend(problem, plan, inputs, sequence, rows)
    return {"output": dtypes.cast(output, problem.dtype)}


def _attend(
    problem: Problem, plan: Mapping[str, Any], inputs: Arrays, sequence: int, rows: slice
) -> NDArray[Any]:
    """The query heads of one multiply, against the KV head of the first of them."""
    query = inputs["query"][sequence, rows].astype(np.float32) / np.float32(problem.head_size**0.5)
    length = int(inputs["context_lens"][sequence])
    highest = np.full((len(query), 1), np.finfo(np.float32).min)
    total, output = np.zeros_like(highest), np.zeros_like(query)
    for start in range(0, length, plan["chunkTokens"]):
        tokens = np.arange(start, min(start + plan["chunkTokens"], length))
        pages = inputs["block_table"][sequence, tokens // problem.page]
        where = pages, tokens % problem.page, rows.start // problem.group
        scores = query @ inputs["key_cache"][where].astype(np.float32).T
        if problem.mask:
            scores += inputs["mask"][sequence, tokens]
        raised = np.maximum(highest, scores.max(axis=1, keepdims=True))
        weights, fade = np.exp(scores - raised), np.exp(highest - raised)
        total = total * fade + weights.sum(axis=1, keepdims=True)
        output = output * fade + weights @ inputs["value_cache"][where].astype(np.float32)
        highest = raised
    return output / total
