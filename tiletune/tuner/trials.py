"""Running trials, here or on a pool of workers, and telling a bad config from a dead device."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tiletune.errors import TiletuneError, TuningError, shown
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Runner
from tiletune.repository.records import Trial
from tiletune.tuner.finals import key_of

CHECK = -1
"""The `repeat` of a trial that only asks whether the device still works."""

_POLL_S = 0.2


class Cancelled(TuningError):
    """The job was asked to stop. Its trials are stored, so it can resume."""


class DeviceDown(TuningError):
    """A config that worked before has failed too."""


class NothingWorks(TuningError):
    """No config has worked, which may be the fault of the device or of the workload."""


class Pool(NamedTuple):
    """Workers that run `size` trials at once. `submit` is as in `concurrent.futures`."""

    submit: Callable[..., Any]
    size: int


class MemoryLog:
    """A `TrialLog` that stores nothing on disk."""

    def __init__(self) -> None:
        self._trials: list[Trial] = []

    def trials(self) -> list[Trial]:
        return list(self._trials)

    def add(self, trial: Trial) -> None:
        self._trials.append(trial)

    def earlier_runs(self) -> list[list[Trial]]:
        return []


class Outcome(NamedTuple):
    time_us: float | None
    failure: str | None = None


def attempt(runner: Runner, config: Config) -> Outcome:
    try:
        time_us: object = runner(dict(config))
        if isinstance(time_us, bool) or not isinstance(time_us, numbers.Real):
            return Outcome(None, f"no time: the measure function returned {shown(time_us)}")
        if not 0 < float(time_us) < math.inf:
            return Outcome(None, f"the time is {time_us}; it must be finite and above zero")
        return Outcome(float(time_us))
    except Exception as error:
        return _failure(error)


def outcomes(
    runner: Runner, configs: Iterator[Config], pool: Pool | None, should_stop: Callable[[], bool]
) -> Iterator[tuple[Config, Outcome]]:
    """Results as they end. A config is drawn only when there is a worker free for it."""
    ended: SimpleQueue[Any] = SimpleQueue()
    flying: dict[Any, Config] = {}
    try:
        while True:
            if should_stop():
                raise Cancelled("the job was cancelled")
            has_room = pool is None or len(flying) < pool.size
            config = next(configs, None) if has_room else None
            if config is not None and pool is None:
                yield config, attempt(runner, config)
            elif config is not None and pool is not None:
                future = pool.submit(attempt, runner, config)
                flying[future] = config
                future.add_done_callback(ended.put)
            elif not flying:
                return
            elif (future := _next_ended(ended)) is not None:
                yield flying.pop(future), _result(future)
    finally:
        for future in flying:
            future.cancel()


def without_outages(trials: list[Trial]) -> list[Trial]:
    """Leaves out the checks, and each run of failures that ended in a failed check: those say
    nothing about their configs, which may be tried again."""
    kept: list[Trial] = []
    run_start = 0
    for trial in trials:
        if trial.repeat != CHECK:
            kept.append(trial)
        elif trial.time_us is None:
            del kept[run_start:]
        if trial.time_us is not None:
            run_start = len(kept)
    return kept


def most_reliable(trials: list[Trial]) -> Config | None:
    """Of the configs that have worked, the one that failed least, and then the fastest."""
    failures = Counter(key_of(trial.config) for trial in trials if trial.time_us is None)
    worked = [trial for trial in trials if trial.time_us is not None]
    best = min(worked, key=lambda t: (failures[key_of(t.config)], t.time_us), default=None)
    return best.config if best else None


def _next_ended(ended: SimpleQueue[Any]) -> Any:
    try:
        return ended.get(timeout=_POLL_S)
    except Empty:
        return None


def _result(future: Any) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except Exception as error:  # The trial took its worker down.
        return _failure(error)
    return outcome


def _failure(error: Exception) -> Outcome:
    kind = "" if isinstance(error, TiletuneError) else type(error).__name__
    return Outcome(None, ": ".join(filter(None, [kind, str(error)[:1000]])))
