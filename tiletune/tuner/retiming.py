"""Timing a stored config again beside the default, without a search."""

from statistics import median
from typing import NamedTuple

from tiletune.errors import TuningError
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Runner, Space
from tiletune.tuner.finals import spread
from tiletune.tuner.trials import attempt

_ROUNDS = 5


class Retimed(NamedTuple):
    time_us: float
    default_time_us: float | None
    """None if the default fails."""
    spread: float


def retime(space: Space, runner: Runner, config: Config) -> Retimed:
    """Raises `TuningError` if the config fails more than once."""
    default = space.default()
    own, defaults = [], []
    for _ in range(_ROUNDS):
        own.append(attempt(runner, config))
        defaults.append(own[-1] if config == default else attempt(runner, default))
        if len(failed := [one.failure for one in own if one.failure]) > 1:
            raise TuningError(f"its config fails: {failed[-1]}")
    times_us, default_us = ([t.time_us for t in one if t.time_us] for one in (own, defaults))
    return Retimed(median(times_us), median(default_us) if default_us else None, spread(times_us))
