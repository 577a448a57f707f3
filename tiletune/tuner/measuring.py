"""Tuning one workload by measuring: a search, then finals among its best configs.

All that a job knows is in its trial log, so the same call resumes it from any point.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import NamedTuple, NoReturn

import numpy as np

from tiletune import bounds
from tiletune.kernels.configs import Columns, Config, config_at, count
from tiletune.kernels.space import Runner, Space
from tiletune.repository.records import Trial, TrialLog
from tiletune.tuner import strategies
from tiletune.tuner.finals import MIN_ROUNDS, Finals, Key, key_of, seats, spread
from tiletune.tuner.settings import usual_trials
from tiletune.tuner.strategies.base import Hints, Strategy
from tiletune.tuner.trials import (
    CHECK,
    Cancelled,
    DeviceDown,
    MemoryLog,
    NothingWorks,
    Pool,
    most_reliable,
    outcomes,
    without_outages,
)

__all__ = ["Cancelled", "Measurement", "MemoryLog", "Pool", "Progress", "Search", "measure"]

FAILURES_BEFORE_CHECK = 10
FAILURES_BEFORE_ANY_SUCCESS = 20  # Longer, since no check can then tell bad configs from an outage.


class Search(NamedTuple):
    strategy: str = strategies.DEFAULT
    trials: int | None = None
    """Distinct configs to try, the default among them. Repeats do not count."""
    time_limit_s: float | None = None
    seed: int = 0


class Progress(NamedTuple):
    trial: Trial
    tried: int
    budget: int
    best_us: float | None
    """The fastest first time so far, which the finals may not bear out."""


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


def measure(
    space: Space,
    runner: Runner,
    log: TrialLog,
    search: Search = Search(),  # noqa: B008 (a tuple cannot change)
    *,
    incumbent: Config | None = None,
    progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
    pool: Pool | None = None,
) -> Measurement:
    """The incumbent, or else the default, stays unless another config wins by more than the noise.

    Raises `TuningError` if nothing could be measured or the device is down.
    """
    holders = [space.default()]
    if incumbent is not None and space.refusal(incumbent) is None:
        holders.insert(0, incumbent)
    job = _Job(space, runner, log, search, progress, should_stop or (lambda: False), pool)
    job.search(holders)
    return job.decide([key_of(config) for config in holders])


class _Job:
    def __init__(
        self,
        space: Space,
        runner: Runner,
        log: TrialLog,
        search: Search,
        progress: Callable[[Progress], None] | None,
        should_stop: Callable[[], bool],
        pool: Pool | None,
    ) -> None:
        self.started_s = time.monotonic()
        self.space, self.runner, self.log, self.settings = space, runner, log, search
        self.progress, self.should_stop, self.pool = progress, should_stop, pool
        self.configs = space.configs()
        self.size = count(self.configs)
        self.trials = [trial for trial in log.trials() if space.refusal(trial.config) is None]
        self.runs = self.failures_in_a_row = 0
        first = [trial for trial in without_outages(self.trials) if not trial.repeat]
        self.first_us = {key_of(trial.config): trial.time_us for trial in first}
        self.best_us = min(filter(None, self.first_us.values()), default=None)
        # A widened space gets a new budget: trials made when it was smaller are not charged.
        free = len({key_of(trial.config) for trial in first if trial.space_size < self.size})
        usual = bounds.TRIALS if search.time_limit_s else usual_trials(space)
        self.allowance = search.trials or usual
        self.budget = self.allowance + free

    def search(self, holders: list[Config]) -> None:
        untried = {key_of(c): c for c in reversed(holders) if key_of(c) not in self.first_us}
        has_room = len(self.first_us) + len(untried) < self.budget
        strategy = self._strategy() if has_room else None  # Refuses a wrong name before any trial.
        self._run_all(untried.values(), 0)
        if strategy is None:
            return
        for key, time_us in self.first_us.items():
            if (row := _row_of(self.configs, dict(key))) is not None:
                strategy.observe(row, time_us)
        rows: dict[Key, int] = {}
        for trial in self._run(self._proposals(strategy, rows), 0):
            strategy.observe(rows[key_of(trial.config)], trial.time_us)

    def decide(self, holders: list[Key]) -> Measurement:
        while True:
            finals = Finals(without_outages(self.trials), holders, self.allowance)
            if not finals.finalists:
                self._give_up()
            if finals.rounds >= MIN_ROUNDS:
                verdict = finals.verdict()
                if verdict.is_final or self._seconds_left() <= 0:
                    break
            number, keys = finals.next_round()
            self._run_all(map(self._config, keys), number)
        if self.failures_in_a_row:  # An outage must not decide the last round.
            self._check_device()
        times_us, default_us = finals.times_us[verdict.winner], finals.times_us.get(holders[-1])
        failed = {key_of(t.config) for t in without_outages(self.trials) if t.time_us is None}
        return Measurement(
            config=self._config(verdict.winner),
            time_us=median(times_us),
            spread=spread(times_us),
            default_time_us=median(default_us) if default_us else None,
            repeats=finals.rounds,
            tried=len(self.first_us),
            failed=len(failed),
            runs=self.runs,
        )

    def _strategy(self) -> Strategy:
        hints = Hints(
            self.space.model.predict(self.configs) if self.space.model else None,
            [
                [
                    (trial.config, trial.time_us)
                    for trial in without_outages(run)
                    if not trial.repeat
                ]
                for run in self.log.earlier_runs()
            ],
        )
        # What looked like an outage may have been bad configs: do not walk into them again.
        outages = sum(trial.repeat == CHECK and trial.time_us is None for trial in self.trials)
        seed = self.settings.seed + outages
        return strategies.create(self.settings.strategy, self.configs, seed, hints)

    def _proposals(self, strategy: Strategy, rows: dict[Key, int]) -> Iterator[Config]:
        for _ in range(self.budget - len(self.first_us)):
            if self._seconds_left() <= self._seconds_for_finals():
                return
            if (row := strategy.propose()) is None:
                return
            config = config_at(self.configs, row)
            rows[key_of(config)] = row
            yield config

    def _run(self, configs: Iterable[Config], repeat: int) -> Iterator[Trial]:
        for config, outcome in outcomes(self.runner, iter(configs), self.pool, self.should_stop):
            trial = Trial(config, outcome.time_us, outcome.failure, repeat, self.size)
            self._record(trial)
            yield trial
            patience = FAILURES_BEFORE_CHECK if self.best_us else FAILURES_BEFORE_ANY_SUCCESS
            if repeat != CHECK and self.failures_in_a_row >= patience:
                self._check_device()

    def _run_all(self, configs: Iterable[Config], repeat: int) -> list[Trial]:
        return list(self._run(configs, repeat))

    def _record(self, trial: Trial) -> None:
        self.log.add(trial)
        self.trials.append(trial)
        self.runs += 1
        self.failures_in_a_row = 0 if trial.time_us else self.failures_in_a_row + 1
        if not trial.repeat:
            self.first_us[key_of(trial.config)] = trial.time_us
            self.best_us = min(filter(None, [self.best_us, trial.time_us]), default=None)
        if self.progress:
            tried = len(self.first_us)
            budget = max(min(self.budget, self.size), tried)
            self.progress(Progress(trial, tried, budget, self.best_us))

    def _check_device(self) -> None:
        """Runs a config that has worked before, and raises `TuningError` if it fails too."""
        reliable = most_reliable(self.trials)
        if reliable is None:
            self._give_up()
        [check] = self._run_all([reliable], CHECK)
        if check.time_us is None:
            raise DeviceDown(
                f"the device seems to be down: {self.failures_in_a_row} trials in a row failed, "
                f"the last with a config that worked before ({check.failure}). "
                "Run the same command again to resume"
            )

    def _give_up(self) -> NoReturn:
        """Logs a failed check, so that the next run does not hold the failures against anyone."""
        failures = [trial for trial in without_outages(self.trials) if trial.time_us is None]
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
        runs = MIN_ROUNDS * (seats(self.allowance) + 1)
        return min(trial_s * runs, (self.settings.time_limit_s or 0) / 2)

    def _config(self, key: Key) -> Config:
        values = dict(key)
        return {name: values[name] for name in self.space.parameters}


def _row_of(configs: Columns, config: Config) -> int | None:
    first, *others = configs
    rows = np.flatnonzero(configs[first] == config[first])
    for name in others:
        rows = rows[configs[name][rows] == config[name]]
    return int(rows[0]) if len(rows) else None
