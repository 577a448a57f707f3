"""Running trials, here or on a pool of workers."""

import math
import numbers
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tiletune.errors import TiletuneError, TuningError, shown
from tiletune.kernels.configs import Config, key_of
from tiletune.kernels.space import Runner
from tiletune.repository.records import Trial
from tiletune.repository.rules.failures import UNLUCKY
from tiletune.tuner import steps
from tiletune.tuner.building import Builder
from tiletune.tuner.steps import Step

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


class Rig(NamedTuple):
    """How the configs of one workload are timed."""

    runner: Step
    builder: Builder | None = None
    pool: Pool | None = None


class Order(NamedTuple):
    rig: Rig
    config: Config
    owner: Any = None
    """Whatever the caller needs to know it again."""


def timings(
    orders: Iterator[Order], should_stop: Callable[[], bool]
) -> Iterator[tuple[Order, Timed]]:
    """Builds ahead, and times in the order drawn, so that one device gives the same trials each
    time. An order is drawn only when there is room for it, to profit from all results so far.
    """
    waiting: deque[tuple[Order, Any]] = deque()
    ended: SimpleQueue[Any] = SimpleQueue()
    flying: dict[Any, Order] = {}
    rig, is_timing = None, False
    try:
        while True:
            if should_stop():
                raise Cancelled("the job was cancelled")
            is_timing = is_timing and bool(waiting or flying)
            if _has_room(rig, len(waiting), len(flying), is_timing) and (
                order := next(orders, None)
            ):
                rig = order.rig
                waiting.append((order, rig.builder and rig.builder.start(order.config)))
                if build := waiting[-1][1]:
                    build.add_done_callback(ended.put)
            elif rig is None or not (waiting or flying):
                return
            elif waiting and len(flying) < _devices(rig) and _is_ready(rig, waiting):
                order, build = waiting.popleft()
                is_timing, runner = True, _after_build(order, build)
                if isinstance(runner, Timed):
                    yield order, runner
                elif rig.pool is None:
                    yield order, attempt(runner, order.config)
                else:
                    flying[future := rig.pool.submit(attempt, runner, order.config)] = order
                    future.add_done_callback(ended.put)
            elif (future := _next_ended(ended)) is None and rig.pool:
                rig.pool.check()
            elif rig.pool and future in flying:
                yield flying.pop(future), _result(future, rig.pool)
    finally:
        for future in flying:
            with suppress(Exception):  # The cluster may be gone.
                future.cancel()


def _devices(rig: Rig) -> int:
    return rig.pool.size if rig.pool else 1


def _has_room(rig: Rig | None, waiting: int, flying: int, is_timing: bool) -> bool:
    if rig is None or rig.builder is None:
        return rig is None or waiting + flying < _devices(rig)
    if rig.builder.disturbs:
        return not is_timing and waiting < max(rig.builder.jobs, _devices(rig))
    return waiting < rig.builder.jobs and waiting + flying < rig.builder.jobs + _devices(rig)


def _is_ready(rig: Rig, waiting: Sequence[tuple[Order, Any]]) -> bool:
    needed = waiting if rig.builder and rig.builder.disturbs else [waiting[0]]
    return all(build is None or build.done() for _, build in needed)


def _after_build(order: Order, build: Any) -> Runner | Timed:
    """What times the config, or else why it could not be built."""
    rig = order.rig
    if rig.builder is None:
        return rig.runner
    try:
        built = build.result()
    except WorkersLost:
        raise
    except Exception as error:
        rig.builder.discard(order.config)
        if rig.pool and not isinstance(error, TiletuneError) and not rig.pool.kills_worker(error):
            raise _lost(error) from None
        reason = str(_failure(error).failure)
        return Timed(None, reason if reason.startswith(UNLUCKY) else f"build: {reason}")
    return partial(steps.run, rig.runner, built)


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
    except WorkersLost:
        raise
    except Exception as error:
        if pool.kills_worker(error):
            return _failure(error)
        raise _lost(error) from None
    return timed


def _lost(error: Exception) -> WorkersLost:
    return WorkersLost(
        f"the cluster failed: {_failure(error).failure}. "
        "What had finished is stored; the same command resumes"
    )


def _failure(error: BaseException) -> Timed:
    kind = "" if isinstance(error, TiletuneError) else type(error).__name__
    text = str(error)[:1000].encode(errors="replace").decode()
    return Timed(None, ": ".join(filter(None, [kind, text])))
