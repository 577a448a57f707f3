"""One workload's measuring: its trials, the checks of the device, and its finals.

All that it knows is in its trial log, so it resumes from any point.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, NoReturn

from tiletune import bounds
from tiletune.kernels.configs import Config, ConfigKey, count, key_of
from tiletune.kernels.fields import pairs
from tiletune.kernels.space import Space
from tiletune.repository.records import CHECK, REFERENCE, Trial
from tiletune.repository.rules.failures import sort_out
from tiletune.tuner import retries
from tiletune.tuner.drift import Drift
from tiletune.tuner.finals import MIN_ROUNDS, Finals, seats, spread
from tiletune.tuner.settings import Settings, usual_trials
from tiletune.tuner.trial_log import TrialLog
from tiletune.tuner.trials import (
    DeviceDown,
    NothingWorks,
    Order,
    Rig,
    Timed,
    most_reliable,
    timings,
)

FAILURES_BEFORE_CHECK = 10
FAILURES_BEFORE_ANY_SUCCESS = 20  # Longer, since no check can then tell bad configs from an outage.
_USUAL_REPEATS = 12


class Progress(NamedTuple):
    trial: Trial
    tried: int
    budget: int
    best_us: float | None
    """The fastest first time so far, which the finals may not bear out."""

    @property
    def share(self) -> float:
        """Of the workload's time that has passed, roughly."""
        finals = min(max(self.trial.repeat, 0) / MIN_ROUNDS, 0.9)
        return (self.tried + finals * _USUAL_REPEATS) / (self.budget + _USUAL_REPEATS)

    def __str__(self) -> str:
        stage = "finals" if self.trial.repeat > 0 else f"trial {self.tried}/{self.budget}"
        return f"{stage}, best {self.best_us:.1f} us measured" if self.best_us else stage


class Measurement(NamedTuple):
    config: Config
    time_us: float
    """The median of its repeats."""
    spread: float
    """Their interquartile range, as a fraction of the median."""
    default_time_us: float | None
    """From the same rounds. None if the default failed."""
    repeats: int
    tried: int
    """Distinct configs, with those of earlier calls."""
    failed: int
    runs: int
    """Measurements that this call made."""
    culprits: tuple[Config, ...] = ()
    """The configs that take the device down."""


@dataclass
class Bench:
    """What the workloads that are measured together share: one device, and one clock."""

    should_stop: Callable[[], bool] = bool
    members: list["Measuring"] = field(default_factory=list)
    failures_in_a_row: int = 0
    lap_started_s: float = field(default_factory=lambda: time.monotonic())

    def lap_s(self) -> float:
        started_s, self.lap_started_s = self.lap_started_s, time.monotonic()
        return self.lap_started_s - started_s


class Measuring:
    """The incumbent, or else the default, stays unless another wins by more than the noise."""

    def __init__(
        self,
        bench: Bench,
        space: Space,
        rig: Rig,
        log: TrialLog,
        settings: Settings,
        incumbent: Config | None = None,
    ) -> None:
        self.bench, self.space, self.rig, self.log, self.settings = bench, space, rig, log, settings
        self.on_trial: Callable[[Progress], None] = lambda progress: None
        holders = [incumbent] if incumbent and space.refusal(incumbent) is None else []
        self.holders = [key_of(config) for config in (*holders, space.default())]
        self.configs = space.configs()
        self.size = count(self.configs)
        self.trials = [trial for trial in log.trials() if space.refusal(trial.config) is None]
        self.runs = self.failures_in_a_row = 0
        self.spent_s = 0.0
        self.retried: set[ConfigKey] = set()
        self.opening: list[ConfigKey] = []
        """The holders that have yet to be timed."""
        self.under_way: set[ConfigKey] = set()
        self._review()
        self.caught = {key_of(t.config) for one in self.history.outages for t in one.failures}
        # A widened space gets a new budget: trials made when it was smaller are not charged.
        first = [trial for trial in self.history.trials if not trial.repeat]
        free = len({key_of(trial.config) for trial in first if 0 < trial.space_size < self.size})
        usual = bounds.TRIALS if settings.time_limit_s else usual_trials(space)
        self.allowance = settings.trials or usual
        self.budget = self.allowance + free
        bench.members.append(self)

    def resume(self) -> None:
        """Deals with what an earlier job left open."""
        if self.best_us:
            if self.trials[-1].repeat == CHECK and self.trials[-1].time_us is None:
                self._check_device()
            self._retry()
        # One that may have taken the device down waits until another config has worked.
        settled = {*self.drift.first_us, *retries.suspects(self.history)}
        self.opening = [key for key in dict.fromkeys(reversed(self.holders)) if key not in settled]

    def order(self, key: ConfigKey) -> Order:
        self.under_way.add(key)
        return Order(self.rig, self._config(key), self)

    def take(self, config: Config, timed: Timed, repeat: int = 0) -> None:
        """Raises `TuningError` if nothing works, or the device is down."""
        self.under_way.discard(key_of(config))
        self._record(Trial(config, timed.time_us, timed.failure, repeat, self.size))
        is_suspect = key_of(config) in self.caught
        if not self.best_us and self.failures_in_a_row >= FAILURES_BEFORE_ANY_SUCCESS:
            self._give_up()
        has_worked = any(member.best_us for member in self.bench.members)
        if has_worked and self.bench.failures_in_a_row >= (
            1 if is_suspect else FAILURES_BEFORE_CHECK
        ):
            self._check_device()

    def decide(self) -> Measurement:
        """Ends the search, and holds the finals."""
        holders, self.under_way = self.holders, set()
        self._run_all([key for key in self.opening if key not in self.drift.first_us], 0)
        if len(self.drift.first_us) > seats(self.allowance) + 1:
            self.follow_drift(is_last=True)
        while True:
            self._retry()
            finals = Finals(self.history.trials, self.drift.first_us, holders, self.allowance)
            if not finals.finalists:
                self._give_up()
            if finals.rounds >= MIN_ROUNDS:
                verdict = finals.verdict()
                if verdict.is_final or self._seconds_left() <= 0:
                    break
            number, keys = finals.next_round()
            self._run_all(keys, number)
        if self.bench.failures_in_a_row:  # An outage must not decide the last round.
            self._check_device()
        times_us, default_us = finals.times_us[verdict.winner], finals.times_us.get(holders[-1])
        latest = {key_of(trial.config): trial.time_us for trial in self.history.trials}
        return Measurement(
            config=self._config(verdict.winner),
            time_us=median(times_us),
            spread=spread(times_us),
            default_time_us=median(default_us) if default_us else None,
            repeats=finals.rounds,
            tried=len(self.drift.first_us),
            failed=list(latest.values()).count(None),
            runs=self.runs,
            culprits=tuple(map(self._config, sorted(self.history.culprits, key=repr))),
        )

    def _review(self) -> None:
        """Works out again what the trials say, which a check or a reference time can change."""
        self.history = sort_out(self.trials)
        self.drift = Drift(self.history.trials)
        self.best_us = min(filter(None, self.drift.first_us.values()), default=None)

    def may_search(self) -> bool:
        drawn = len(self.drift.first_us) + len(self.opening) + len(self.under_way)
        has_room = drawn < self.budget and len(self.drift.first_us) < self.size
        return has_room and self._seconds_left() > self._seconds_for_finals()

    def follow_drift(self, is_last: bool = False) -> None:
        while self.drift.reference and self._seconds_left() > 0:
            if self.drift.is_due or (is_last and self.drift.unchecked):
                self._run_all([self.drift.reference], REFERENCE)
            elif self.drift.doubtful:
                self._run_all(list(self.drift.doubtful), 0)
                is_last = False
            else:
                return

    def _retry(self) -> None:
        self._review()
        while keys := retries.owed(self.history, self.settings.timeout_s, self.retried):
            self.retried.update(keys)
            self._run_all(keys, 0)

    def _run_all(self, keys: Iterable[ConfigKey], repeat: int) -> None:
        orders = (Order(self.rig, self._config(key)) for key in keys)
        for order, timed in timings(orders, self.bench.should_stop):
            self.take(order.config, timed, repeat)
        self._review()

    def _record(self, trial: Trial) -> None:
        self.log.add(trial)
        self.trials.append(trial)
        self.runs += 1
        self.failures_in_a_row = 0 if trial.time_us else self.failures_in_a_row + 1
        self.bench.failures_in_a_row = 0 if trial.time_us else self.bench.failures_in_a_row + 1
        self.spent_s += self.bench.lap_s()
        if not trial.repeat:
            self.drift.note(trial)
            self.best_us = min(filter(None, [self.best_us, trial.time_us]), default=None)
        tried = len(self.drift.first_us)
        self.on_trial(Progress(trial, tried, max(min(self.budget, self.size), tried), self.best_us))

    def _check_device(self) -> None:
        """Runs a config that has worked before, and raises `TuningError` if it fails too."""
        witness = next(member for member in (self, *self.bench.members) if member.best_us)
        reliable = most_reliable(witness.trials)
        assert reliable is not None
        ((_, timed),) = timings(iter([Order(witness.rig, reliable)]), self.bench.should_stop)
        witness._record(Trial(reliable, timed.time_us, timed.failure, CHECK, witness.size))
        if timed.time_us is not None:
            return
        cause = f"{self.bench.failures_in_a_row} trials in a row failed"
        for member in self.bench.members:
            if member is not witness and member.failures_in_a_row:  # The outage covers theirs too.
                member._record(
                    Trial(member.trials[-1].config, None, timed.failure, CHECK, member.size)
                )
        for key in sort_out(self.trials).culprits - self.history.culprits:
            cause = f"{pairs(self._config(key))} takes it down, and will be left out"
        raise DeviceDown(
            f"the device seems to be down: {cause}. A config that worked before fails too "
            f"({timed.failure}). Run the same command again to resume"
        )

    def _give_up(self) -> NoReturn:
        """Logs a failed check, so that the next run does not hold the failures against anyone."""
        failures = [
            trial for trial in self.trials if trial.time_us is None and trial.repeat != CHECK
        ]
        failures = failures[-(self.failures_in_a_row or len(failures)) :]
        self.log.add(Trial(failures[-1].config, None, "no config works", CHECK, self.size))
        reason, times = Counter(trial.failure for trial in failures).most_common(1)[0]
        raise NothingWorks(
            f"nothing could be measured: {len(failures)} trials failed, {times} of them with: "
            f"{reason}. The device may be down, or the way of measuring broken"
        )

    def _seconds_left(self) -> float:
        return (self.settings.time_limit_s or math.inf) - self.spent_s

    def _seconds_for_finals(self) -> float:
        """What the shortest finals should take, up to half of the time limit."""
        runs = MIN_ROUNDS * (seats(self.allowance) + 1) + 1
        return min(self.spent_s / max(self.runs, 1) * runs, (self.settings.time_limit_s or 0) / 2)

    def _config(self, key: ConfigKey) -> Config:
        values = dict(key)
        return {name: values[name] for name in self.space.parameters}
