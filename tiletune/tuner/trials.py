"""Running trials, here or on a pool of workers."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tiletune.errors import TiletuneError, TuningError, shown
from tiletune.kernels.configs import Config, key_of
from tiletune.kernels.space import Runner
from tiletune.repository.records import Trial

_POLL_S = 0.2


class Cancelled(TuningError):
    """The job was asked to stop. Its trials are stored, so it can resume."""


class DeviceDown(TuningError):
    """A config that worked before has failed too."""


class NothingWorks(TuningError):
    """No config has worked, which may be the fault of the device or of the workload."""


class WorkersLost(TuningError):
    """The cluster has failed, which is no config's fault."""


class Pool(NamedTuple):
    """Workers that run `size` trials at once. `submit` is as in `concurrent.futures`."""

    submit: Callable[..., Any]
    size: int
    check: Callable[[], None] = lambda: None
    """Raises `WorkersLost` if no trial will ever end."""
    kills_worker: Callable[[BaseException], bool] = lambda error: False
    """Whether a future's error is the trial's own doing."""


class Timed(NamedTuple):
    time_us: float | None
    failure: str | None = None


def attempt(runner: Runner, config: Config) -> Timed:
    try:
        time_us: object = runner(dict(config))
        if isinstance(time_us, bool) or not isinstance(time_us, numbers.Real):
            return Timed(None, f"no time: the measure function returned {shown(time_us)}")
        if not 0 < float(time_us) < math.inf:
            return Timed(None, f"the time is {time_us}; it must be finite and above zero")
        return Timed(float(time_us))
    except Exception as error:
        return _failure(error)


def timings(
    runner: Runner, configs: Iterator[Config], pool: Pool | None, should_stop: Callable[[], bool]
) -> Iterator[tuple[Config, Timed]]:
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
            elif not flying or pool is None:
                return
            elif (future := _next_ended(ended)) is not None:
                yield flying.pop(future), _result(future, pool)
            else:
                pool.check()
    finally:
        for future in flying:
            with suppress(Exception):  # The cluster may be gone.
                future.cancel()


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


def _result(future: Any, pool: Pool) -> Timed:
    try:
        timed: Timed = future.result()
    except Exception as error:
        if pool.kills_worker(error):
            return _failure(error)
        raise WorkersLost(
            f"the cluster failed: {_failure(error).failure}. "
            "What had finished is stored; the same command resumes"
        ) from None
    return timed


def _failure(error: BaseException) -> Timed:
    kind = "" if isinstance(error, TiletuneError) else type(error).__name__
    text = str(error)[:1000].encode(errors="replace").decode()
    return Timed(None, ": ".join(filter(None, [kind, text])))
