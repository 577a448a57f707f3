"""Which of a job's measured workloads are tuned together, and in what order."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.kernels.base import canonical_json
from tiletune.kernels.configs import count
from tiletune.repository.rules.sizes import parted
from tiletune.tuner.task import Task

_MOST_SIZES = 64
_MOST_CONFIGS = 2_000_000  # of all sizes in a group, which are in memory at once


class Group(NamedTuple):
    tasks: Sequence[Task]
    has_kin: bool
    """Other sizes of its kernel are in the job, so that a search may stop early."""


def groups(tasks: Sequence[Task]) -> Iterator[Group]:
    """Sizes far apart come first, so that the later ones lie between known ones."""
    families = defaultdict(list)
    for task in tasks:
        sizes, family = parted(task.subject, task.space.workload.size_fields)
        families[
            task.subject.kernel, canonical_json(family), len(sizes), task.space.parameters
        ].append((sizes, task))
    for family_tasks in families.values():
        first = family_tasks[0][1]
        # A kernel's own timer holds a process and the workload's tensors, so one is open at a time.
        is_light = first.runner is not None and len(family_tasks) > 1
        most = min(_MOST_SIZES, _MOST_CONFIGS // count(first.space.configs())) if is_light else 1
        if len(family_tasks) <= most:
            yield Group([task for _, task in family_tasks], len(family_tasks) > 1)
            continue
        spread = [family_tasks[at][1] for at in _far_apart([sizes for sizes, _ in family_tasks])]
        for start in range(0, len(spread), max(most, 1)):
            yield Group(spread[start : start + max(most, 1)], True)


def _far_apart(sizes: Sequence[Sequence[int]]) -> Iterator[int]:
    """The most central first, and then always the furthest from all before it."""
    points = np.log2(np.array(sizes, dtype=float).reshape(len(sizes), -1))
    gaps = np.full(len(points), math.inf)
    chosen = int(np.linalg.norm(points - points.mean(axis=0), axis=1).argmin())
    for _ in sizes:
        yield chosen
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen], axis=1))
        gaps[chosen] = -1
        chosen = int(gaps.argmax())
