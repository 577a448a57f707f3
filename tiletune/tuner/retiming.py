"""Timing a stored config again beside the default, without a search."""

from statistics import median
from typing import NamedTuple

from tiletune.errors import TuningError
from tiletune.kernels.configs import Config, ConfigKey, key_of
from tiletune.tuner.building import open_builds
from tiletune.tuner.finals import spread
from tiletune.tuner.settings import Settings
from tiletune.tuner.task import Task
from tiletune.tuner.trials import Order, timings
from tiletune.tuner.workers import Workers

_ROUNDS = 5


class Retimed(NamedTuple):
    time_us: float
    default_time_us: float | None
    """None if the default fails."""
    spread: float


def retime(task: Task, config: Config, settings: Settings) -> Retimed:
    """Raises `TuningError` if the config fails more than once."""
    rivals = {key_of(one): one for one in (config, task.space.default())}
    times_us: dict[ConfigKey, list[float]] = {key: [] for key in rivals}
    failures = 0
    with open_builds() as builds, task.rig(settings, builds, Workers()) as rig:
        orders = (Order(rig, one, key) for _ in range(_ROUNDS) for key, one in rivals.items())
        for order, timed in timings(orders, bool):
            times_us[order.owner] += filter(None, [timed.time_us])
            failures += timed.time_us is None and order.config == config
            if failures > 1:
                raise TuningError(f"its config fails: {timed.failure}")
    own, default = times_us[key_of(config)], times_us[key_of(task.space.default())]
    return Retimed(median(own), median(default) if default else None, spread(own))
