"""Tuning several sizes of one kernel together: which size to try next, and when to stop one."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tiletune.kernels.configs import Columns, config_at, count
from tiletune.repository.rules.sizes import scales
from tiletune.tuner import strategies
from tiletune.tuner.strategies.base import Hints, Overheard, Strategy
from tiletune.tuner.strategies.gaussian_process import Array
from tiletune.tuner.strategies.scores import predicted_ratios

LEAST_GAIN = 0.0005
"""A size stops when one more trial is expected to save less than this share of its time."""

_WAITING_GAIN = 0.0003  # what each trial spent elsewhere adds to the claim of a size not yet begun
_FIRST_GAIN = 0.01
_WEIGHT_RANGE = (0.25, 4.0)  # a rare size still deserves a good config, and a common one an end
_OUTDATED = 1.25
_HEARD_SIZES = 24
_FIRST_BATCH = 3


class Size(NamedTuple):
    configs: Columns
    """Its legal configs, which may differ from those of the other sizes."""
    hints: Hints
    """`hints.sizes`, of one length for all, says where it lies among the others. Leave their trials
    out of `earlier_runs`: the planner passes on what it observes."""
    most_trials: int
    """Distinct rows, with those that were observed without being proposed."""
    weight: float = 1.0
    """Its share of the time, in any unit."""


class Planner:
    """Proposes pairs of a size's index and a row of its configs. Like a `Strategy` it runs nothing,
    takes results in any order, also unproposed ones, and is deterministic. It serves one size too.

    It searches a central size first, then takes on the others, furthest first, starting from what
    won so far. Each further trial goes where expected gain times weight is largest.
    `least_gain=0` spends every budget, as do strategies that cannot estimate gains.
    """

    def __init__(
        self,
        sizes: Sequence[Size],
        strategy: str = strategies.DEFAULT,
        seed: int = 0,
        least_gain: float = LEAST_GAIN,
    ) -> None:
        self._least_gain = least_gain
        mean = sum(size.weight for size in sizes) / max(len(sizes), 1)
        self._searches = [
            _Search(
                size,
                strategies.create(strategy, size.configs, seed + index, size.hints),
                float(np.clip(size.weight / mean if mean else 1, *_WEIGHT_RANGE)),
            )
            for index, size in enumerate(sizes)
        ]
        self._scales = np.array([scales(size.hints.sizes) for size in sizes])
        self._results = 0

    def propose(self) -> tuple[int, int] | None:
        """None when no trial is worth making. Results that are still out may change that, so the
        search is over when this returns None and none is out."""
        while (index := self._most_deserving()) is not None:
            search = self._searches[index]
            self._catch_up(index)
            if (row := search.strategy.propose()) is not None:
                search.rows.add(row)
                search.begun, search.assessed_at = True, None
                return index, row
            search.dropped = True
        return None

    def observe(self, size: int, row: int, time_us: float | None) -> None:
        """Take a row's first result. None is a failure."""
        search = self._searches[size]
        search.rows.add(row)
        search.strategy.observe(row, time_us)
        search.results.append(search.overheard(size, row, time_us))
        search.begun |= len(search.rows) > 2  # more than a default and an incumbent: it resumes
        search.gain, search.assessed_at = math.inf, None
        self._results += 1

    def drop(self, size: int) -> None:
        """Propose no more for this size, as when nothing works on it or its time is up."""
        self._searches[size].dropped = True

    def has_stopped_early(self, size: int) -> bool:
        """Whether it has trials and configs left that are unlikely to pay. Until the search is
        over, a find on another size can reopen it."""
        search = self._searches[size]
        return search.is_open and search.claim < self._least_gain

    def _most_deserving(self) -> int | None:
        """Gains mostly fall as results come in, so only the leader's is worked out afresh."""
        open_sizes = [
            index
            for index, search in enumerate(self._searches)
            if search.is_open and not (self._least_gain and search.is_crowded)
        ]
        for search in self._searches:
            if (
                search.assessed_at is not None
                and self._results > _OUTDATED * search.assessed_at + 4
            ):
                search.gain = math.inf
        waiting = [index for index in open_sizes if not self._searches[index].begun]
        begun = [index for index in open_sizes if self._searches[index].begun]
        spent = sum(len(search.rows) for search in self._searches if search.begun)
        bar = _FIRST_GAIN + _WAITING_GAIN * spent if waiting else self._least_gain
        while begun:
            leader = max(begun, key=lambda index: self._searches[index].claim)
            if self._searches[leader].claim < bar:
                if waiting:
                    break
                stale = [i for i in begun if self._searches[i].assessed_at != self._results]
                if not stale:
                    break
                leader = stale[0]
            elif self._searches[leader].assessed_at == self._results:
                return leader
            self._assess(leader)
        return self._next_to_begin(waiting) if waiting else None

    def _assess(self, index: int) -> None:
        self._catch_up(index)
        search = self._searches[index]
        search.gain, search.assessed_at = search.strategy.expected_gain(), self._results

    def _next_to_begin(self, waiting: list[int]) -> int:
        begun = [index for index, search in enumerate(self._searches) if search.begun]
        if not begun:
            weights = [search.weight for search in self._searches]
            centre = np.average(self._scales, axis=0, weights=weights)
            return waiting[int(np.linalg.norm(self._scales[waiting] - centre, axis=1).argmin())]
        offsets = self._scales[waiting, None] - self._scales[begun]
        return waiting[int(np.linalg.norm(offsets, axis=2).min(axis=1).argmax())]

    def _catch_up(self, index: int) -> None:
        """Tell a size the news from the nearest sizes that have begun."""
        search = self._searches[index]
        order = np.argsort(
            np.linalg.norm(self._scales - self._scales[index], axis=1), kind="stable"
        )
        others = [i for i in order.tolist() if i != index and self._searches[i].begun]
        for other in others[:_HEARD_SIZES]:
            results = self._searches[other].results
            for trial in results[search.heard.get(other, 0) :]:
                search.strategy.overhear(trial)
            search.heard[other] = len(results)


@dataclasses.dataclass
class _Search:
    size: Size
    strategy: Strategy
    weight: float
    rows: set[int] = dataclasses.field(default_factory=set)
    results: list[Overheard] = dataclasses.field(default_factory=list)
    heard: dict[int, int] = dataclasses.field(default_factory=dict)
    """How many results of each other size it was told."""
    begun: bool = False
    dropped: bool = False
    gain: float = math.inf
    assessed_at: int | None = None
    """How many results there were in all when `gain` was worked out."""

    @property
    def claim(self) -> float:
        return self.gain * self.weight

    @property
    def is_open(self) -> bool:
        limit = min(self.size.most_trials, count(self.size.configs))
        return len(self.rows) < limit and not self.dropped

    @property
    def is_crowded(self) -> bool:
        """With earlier runs to go by, a few results often settle it, and a full batch is wasted."""
        out = len(self.rows) - len(self.results)
        is_guided = bool(self.size.hints.earlier_runs)
        return is_guided and out >= max(_FIRST_BATCH, len(self.results) // 2)

    @cached_property
    def _predicted(self) -> Array | None:
        predicted_us = self.size.hints.predicted_us
        return None if predicted_us is None else predicted_ratios(predicted_us)

    def overheard(self, index: int, row: int, time_us: float | None) -> Overheard:
        ratio = None if self._predicted is None else float(self._predicted[row])
        config = config_at(self.size.configs, row)
        return Overheard(index, self.size.hints.sizes, config, time_us, ratio)
