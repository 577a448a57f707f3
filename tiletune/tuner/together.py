"""The search of one workload, or of several sizes of a kernel that share what they learn."""

from collections.abc import Iterator, Sequence

from tiletune.kernels.configs import config_at, key_of, row_of
from tiletune.repository.records import Subject
from tiletune.tuner import retries, strategies
from tiletune.tuner.hints import hints_for
from tiletune.tuner.loop import search_loop
from tiletune.tuner.measuring import Measuring
from tiletune.tuner.strategies import planner
from tiletune.tuner.trials import NothingWorks, Order, timings

Pair = tuple[int, int]
"""A size's position, and a row of its configs."""


class Search:
    """Raises `TuningError` if the device is down. A size on which nothing works only drops out."""

    def __init__(
        self, members: Sequence[Measuring], weights: Sequence[float], stops_early: bool
    ) -> None:
        self._members, self._weights, self._stops_early = members, weights, stops_early
        self.failed: dict[Measuring, NothingWorks] = {}
        self.stopped_early: set[Measuring] = set()
        self._plan: planner.Planner
        self._shifts = -1

    def run(self) -> None:
        for member in self._members:
            member.resume()
        is_fruitful = True
        # The last results of a pass may make another trial worth while.
        while is_fruitful and any(map(self._is_open, self._members)):
            if self._shifts != self._shifts_now():  # All times of a size have moved.
                self._start_plan()
            results = search_loop(
                self, self._evaluate, lambda _: self._shifts == self._shifts_now()
            )
            is_fruitful = bool(list(results))
        for index, member in enumerate(self._members) if self._shifts >= 0 else ():
            if self._is_open(member) and self._plan.has_stopped_early(index):
                self.stopped_early.add(member)

    @property
    def is_hopeless(self) -> bool:
        """Two sizes have been given up, and nothing has worked on any."""
        return len(self.failed) > 1 and not any(one.best_us for one in self._members)

    def propose(self) -> Pair | None:
        while (pair := self._plan.propose()) is not None:
            member = self._members[pair[0]]
            if not self._is_open(member):
                self._plan.drop(pair[0])
            elif key_of(config_at(member.configs, pair[1])) not in member.under_way:
                return pair
        return None

    def observe(self, pair: Pair, time_us: float | None, /) -> None:
        self._plan.observe(*pair, time_us)

    def _is_open(self, member: Measuring) -> bool:
        return member not in self.failed and not self.is_hopeless and member.may_search()

    def _shifts_now(self) -> int:
        return sum(member.drift.shifts for member in self._members)

    def _start_plan(self) -> None:
        members, settings = self._members, self._members[0].settings
        together = {Subject.of(one.space.workload, one.space.device.name) for one in members}
        sizes = [
            planner.Size(one.configs, hints_for(one, together), one.budget + _waiting(one), weight)
            for one, weight in zip(members, self._weights, strict=True)
        ]
        # What looked like an outage may have been bad configs: do not walk into them again.
        seed = settings.seed + sum(len(one.history.outages) for one in members)
        least_gain = planner.LEAST_GAIN if self._stops_early else 0.0
        self._plan = planner.Planner(
            sizes, settings.strategy or strategies.DEFAULT, seed, least_gain
        )
        self._shifts = self._shifts_now()
        for index, member in enumerate(members):
            left_out = dict.fromkeys(retries.suspects(member.history))
            for key, time_us in (left_out | member.drift.first_us).items():
                if (row := row_of(member.configs, dict(key))) is not None:
                    self._plan.observe(index, row, time_us)

    def _evaluate(self, pairs: Iterator[Pair]) -> Iterator[tuple[Pair, float | None]]:
        for order, timed in timings(self._orders(pairs), self._members[0].bench.should_stop):
            member: Measuring = order.owner
            if member in self.failed:
                continue
            try:
                member.take(order.config, timed)
                if (row := row_of(member.configs, order.config)) is not None:
                    yield (self._members.index(member), row), timed.time_us
                member.follow_drift()
            except NothingWorks as error:
                self.failed[member] = error

    def _orders(self, pairs: Iterator[Pair]) -> Iterator[Order]:
        """The holders go first, and are built beside the first proposals."""
        for member in self._members:
            while member.opening:
                yield member.order(member.opening.pop(0))
        for index, row in pairs:
            member = self._members[index]
            yield member.order(key_of(config_at(member.configs, row)))


def _waiting(member: Measuring) -> int:
    """The planner is told of them as failures, which the budget has not paid for."""
    return len(retries.suspects(member.history))
