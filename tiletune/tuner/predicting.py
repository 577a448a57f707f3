"""Tuning one workload on the cost model."""

import time

import numpy as np

from tiletune.devices.base import Device
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Columns, Config, columns_of, config_at, take
from tiletune.kernels.space import Space, model_of
from tiletune.repository.lookup import predicted_pair
from tiletune.repository.precedence import predicted_with
from tiletune.repository.records import EXACT, Record, Subject
from tiletune.tuner import strategies
from tiletune.tuner.settings import Settings

_USUAL_TRIALS = 200


def predict_best(work: Workload, device: Device, settings: Settings) -> Record:
    """A pure function of values that can be pickled, so any process may run it."""
    space = Space.of(work, device)
    if (settings.strategy or EXACT) == EXACT:
        config, trials = optimum(space), None
    else:
        config, trials = _searched(space, settings)
    time_us, default_us = predicted_pair(space, config)
    assert time_us is not None and default_us is not None
    if default_us < time_us * (1 + model_of(space).least_gain):
        config, time_us = space.default(), default_us
    return Record(
        Subject.of(work, device.name),
        work.size_fields,
        {name: config[name] for name in space.parameters},
        "predicted",
        time_us,
        default_us,
        strategy=strategy_label(settings),
        trials=trials,
        made_with=predicted_with(space),
    )


def strategy_label(settings: Settings) -> str:
    """Equal labels mean equal searches, so a job run again can skip its finished workloads."""
    if (settings.strategy or EXACT) == EXACT:
        return EXACT
    budget = {"trials": settings.trials, "time_limit": settings.time_limit_s, "seed": settings.seed}
    return " ".join([str(settings.strategy), *(f"{n}={v}" for n, v in budget.items() if v)])


def optimum(space: Space) -> Config:
    """The lowest cost of the whole space. Ties go to the config nearest the default."""
    default = space.default()
    best_us = float(model_of(space).cost(columns_of(default))[0])
    tied = [default]
    for columns in model_of(space).contenders():
        times = model_of(space).cost(columns)
        if len(times) and times.min() <= best_us:
            tied = tied if times.min() == best_us else []
            best_us = float(times.min())
            tied.append(_nearest(take(columns, times == best_us), default))
    return _nearest(columns_of(*tied), default)


def _nearest(columns: Columns, default: Config) -> Config:
    """Fewest parameters changed, then the smallest changes, then the smallest values."""
    changes = [np.abs(np.log((columns[name] + 1) / (default[name] + 1))) for name in default]
    values = [columns[name] for name in reversed(list(default))]
    order = np.lexsort([*values, np.sum(changes, axis=0), np.count_nonzero(changes, axis=0)])
    return config_at(columns, int(order[0]))


def _searched(space: Space, settings: Settings) -> tuple[Config, int]:
    deadline = time.monotonic() + (settings.time_limit_s or np.inf)
    budget = settings.trials or (np.inf if settings.time_limit_s else _USUAL_TRIALS)
    configs = space.configs()
    strategy = strategies.create(str(settings.strategy), configs, settings.seed, strategies.Hints())
    best, best_us = space.default(), float(model_of(space).cost(columns_of(space.default()))[0])
    trials = 0
    while trials < budget and time.monotonic() < deadline:
        row = strategy.propose()
        if row is None:
            break
        time_us = float(model_of(space).cost(take(configs, [row]))[0])
        strategy.observe(row, time_us)
        trials += 1
        if time_us < best_us:
            best, best_us = config_at(configs, row), time_us
    return best, trials
