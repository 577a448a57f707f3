"""Tuning one workload by measuring: a search, then finals among its best configs.

All that a job knows is in its trial log, so the same call resumes it from any point.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import NamedTuple, NoReturn

from tiletune import bounds
from tiletune.kernels.configs import Config, ConfigKey, config_at, count, key_of, row_of
from tiletune.kernels.fields import pairs
from tiletune.kernels.space import Space
from tiletune.repository.records import CHECK, REFERENCE, Trial
from tiletune.repository.rules.failures import sort_out
from tiletune.tuner import retries, strategies
from tiletune.tuner.drift import Drift
from tiletune.tuner.finals import MIN_ROUNDS, Finals, seats, spread
from tiletune.tuner.loop import Result, search_loop
from tiletune.tuner.settings import Settings, usual_trials
from tiletune.tuner.strategies.base import Hints, Strategy
from tiletune.tuner.trial_log import TrialLog
from tiletune.tuner.trials import DeviceDown, NothingWorks, Order, Rig, most_reliable, timings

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


def measure(
    space: Space,
    rig: Rig,
    log: TrialLog,
    settings: Settings,
    *,
    incumbent: Config | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Measurement:
    """The incumbent, or else the default, stays unless another config wins by more than the noise.

    Raises `TuningError` if nothing could be measured or the device is down.
    """
    holders = [space.default()]
    if incumbent is not None and space.refusal(incumbent) is None:
        holders.insert(0, incumbent)
    job = _Job(space, rig, log, settings, progress, should_stop or bool)
    job.search(list(map(key_of, holders)))
    return job.decide(list(map(key_of, holders)))


class _Job:
    def __init__(
        self,
        space: Space,
        rig: Rig,
        log: TrialLog,
        settings: Settings,
        progress: Callable[[Progress], None] | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self.started_s = time.monotonic()
        self.space, self.rig, self.log, self.settings = space, rig, log, settings
        self.progress, self.should_stop = progress, should_stop
        self.configs = space.configs()
        self.size = count(self.configs)
        self.trials = [trial for trial in log.trials() if space.refusal(trial.config) is None]
        self.runs = self.failures_in_a_row = 0
        self.retried: set[ConfigKey] = set()
        self.opening: list[ConfigKey] = []
        self.under_way: set[ConfigKey] = set()
        self._review()
        self.caught = {key_of(t.config) for one in self.history.outages for t in one.failures}
        # A widened space gets a new budget: trials made when it was smaller are not charged.
        first = [trial for trial in self.history.trials if not trial.repeat]
        free = len({key_of(trial.config) for trial in first if 0 < trial.space_size < self.size})
        usual = bounds.TRIALS if settings.time_limit_s else usual_trials(space)
        self.allowance = settings.trials or usual
        self.budget = self.allowance + free

    def search(self, holders: list[ConfigKey]) -> None:
        if self.best_us:
            if self.trials[-1].repeat == CHECK and self.trials[-1].time_us is None:
                self._check_device()
            self._retry()
        waiting = [key for key in reversed(holders) if key not in self.drift.first_us]
        # One that may have taken the device down waits until another config has worked.
        suspects = retries.suspects(self.history)
        self.opening = [key for key in dict.fromkeys(waiting) if key not in suspects]
        shifts = None
        while shifts != self.drift.shifts and self._may_search():
            shifts = self.drift.shifts  # The strategy starts anew when all its times have moved.
            for _ in search_loop(self._strategy(), self._evaluate, self._limit(shifts)):
                pass
        self._run_all(self.opening, 0)
        if len(self.drift.first_us) > seats(self.allowance) + 1:
            self._follow_drift(is_last=True)

    def decide(self, holders: list[ConfigKey]) -> Measurement:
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
        if self.failures_in_a_row:  # An outage must not decide the last round.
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

    def _strategy(self) -> Strategy:
        model = self.space.model
        earlier = (Drift(sort_out(run.trials).trials).first_us for run in self.log.earlier_runs())
        hints = Hints(
            model.predict(self.configs) if model else None,
            [[(self.space.completed(dict(key)), us) for key, us in run.items()] for run in earlier],
        )
        # What looked like an outage may have been bad configs: do not walk into them again.
        seed = self.settings.seed + len(self.history.outages)
        name = self.settings.strategy or strategies.DEFAULT
        strategy = strategies.create(name, self.configs, seed, hints)
        left_out = dict.fromkeys(retries.suspects(self.history))
        for key, time_us in (left_out | self.drift.first_us).items():
            if (row := row_of(self.configs, dict(key))) is not None:
                strategy.observe(row, time_us)
        return strategy

    def _may_search(self) -> bool:
        drawn = len(self.drift.first_us) + len(self.opening) + len(self.under_way)
        has_room = drawn < self.budget and len(self.drift.first_us) < self.size
        return has_room and self._seconds_left() > self._seconds_for_finals()

    def _limit(self, shifts: int) -> Callable[[int], bool]:
        return lambda _: shifts == self.drift.shifts and self._may_search()

    def _evaluate(self, rows: Iterator[int]) -> Iterator[Result]:
        """The holders go first, and are built beside the first proposals."""

        def keys() -> Iterator[ConfigKey]:
            while self.opening:
                self.under_way.add(key := self.opening.pop(0))
                yield key
            for row in rows:
                if (key := key_of(config_at(self.configs, row))) not in self.under_way:
                    self.under_way.add(key)
                    yield key

        for trial in self._run(keys(), 0):
            self.under_way.remove(key_of(trial.config))
            if (row := row_of(self.configs, trial.config)) is not None:
                yield row, trial.time_us
            self._follow_drift()

    def _follow_drift(self, is_last: bool = False) -> None:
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

    def _run(self, keys: Iterable[ConfigKey], repeat: int) -> Iterator[Trial]:
        orders = (Order(self.rig, self._config(key)) for key in keys)
        for (_, config, _), timed in timings(orders, self.should_stop):
            trial = Trial(config, timed.time_us, timed.failure, repeat, self.size)
            self._record(trial)
            yield trial
            patience = FAILURES_BEFORE_CHECK if self.best_us else FAILURES_BEFORE_ANY_SUCCESS
            is_suspect = bool(self.best_us) and key_of(config) in self.caught
            if self.failures_in_a_row >= (1 if is_suspect else patience):
                self._check_device()

    def _run_all(self, keys: Iterable[ConfigKey], repeat: int) -> None:
        for _ in self._run(keys, repeat):
            pass
        self._review()

    def _record(self, trial: Trial) -> None:
        self.log.add(trial)
        self.trials.append(trial)
        self.runs += 1
        self.failures_in_a_row = 0 if trial.time_us else self.failures_in_a_row + 1
        if not trial.repeat:
            self.drift.note(trial)
            self.best_us = min(filter(None, [self.best_us, trial.time_us]), default=None)
        if self.progress:
            tried = len(self.drift.first_us)
            budget = max(min(self.budget, self.size), tried)
            self.progress(Progress(trial, tried, budget, self.best_us))

    def _check_device(self) -> None:
        """Runs a config that has worked before, and raises `TuningError` if it fails too."""
        reliable = most_reliable(self.trials)
        if reliable is None:
            self._give_up()
        ((_, timed),) = timings(iter([Order(self.rig, reliable)]), self.should_stop)
        known = self.history.culprits
        self._record(Trial(reliable, timed.time_us, timed.failure, CHECK, self.size))
        if timed.time_us is not None:
            return
        cause = f"{self.failures_in_a_row} trials in a row failed"
        for key in sort_out(self.trials).culprits - known:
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
        return self.started_s + (self.settings.time_limit_s or math.inf) - time.monotonic()

    def _seconds_for_finals(self) -> float:
        """What the shortest finals should take, up to half of the time limit."""
        trial_s = (time.monotonic() - self.started_s) / max(self.runs, 1)
        runs = MIN_ROUNDS * (seats(self.allowance) + 1) + 1
        return min(trial_s * runs, (self.settings.time_limit_s or 0) / 2)

    def _config(self, key: ConfigKey) -> Config:
        values = dict(key)
        return {name: values[name] for name in self.space.parameters}
