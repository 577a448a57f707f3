"""Optuna and Kernel Tuner on a recorded space, with their default settings.

A repeat is free, and a config outside the space is free and rejected.
"""

import contextlib
import io
import random
import warnings
from types import SimpleNamespace

import numpy as np


class BudgetSpent(BaseException):
    """Not an Exception, so that no strategy can swallow it."""


def row_numbers(space):
    configs = zip(*(column.tolist() for column in space.configs.values()), strict=True)
    return {config: row for row, config in enumerate(configs)}


def parameter_values(space):
    return {name: np.unique(column).tolist() for name, column in space.configs.items()}


def optuna_tpe(space, trials, seed):
    """Plain TPE, which repeats itself: it gets three proposals per trial of the budget."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    row_of, values = row_numbers(space), parameter_values(space)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    tried = {}
    for _ in range(3 * trials):
        trial = study.ask()
        row = row_of.get(tuple(v[trial.suggest_int(n, 0, len(v) - 1)] for n, v in values.items()))
        if row is not None:
            tried[row] = None
        if row is None or space.times[row] == np.inf:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, np.log(space.times[row]))
        if len(tried) == trials:
            break
    return list(tried)


class Runner:
    """Answers Kernel Tuner's strategies from the recording."""

    dev = SimpleNamespace(max_threads=2**30)

    def __init__(self, space, trials):
        self.space, self.trials, self.row_of, self.tried = space, trials, row_numbers(space), {}

    def add_strategy_time(self, seconds):
        pass

    def run(self, configs, options):
        return [self.result(tuple(config), options.budget) for config in configs]

    def result(self, config, budget):
        from kernel_tuner import util

        result = dict(zip(self.space.configs, config, strict=True))
        if (row := self.row_of.get(config)) is None:
            return result | {"__error__": util.InvalidConfig()}
        budget.add_evaluations(row not in self.tried)
        self.tried[row] = None
        if len(self.tried) == self.trials:
            raise BudgetSpent
        if self.space.times[row] == np.inf:
            return result | {"__error__": util.RuntimeFailedConfig()}
        return result | {"time": float(self.space.times[row])}


def kernel_tuner(strategy, space, trials, seed):
    """A strategy that stops early is started again, until the budget is spent."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace

    runner, values = Runner(space, trials), parameter_values(space)
    cache = {row: dict(zip(values, key, strict=True)) for key, row in runner.row_of.items()}
    legal = Searchspace(None, None, None, from_cache={"tune_params": values, "cache": cache})
    options = Options(
        tune_params=values,
        restrictions=[],
        objective=["time"],
        objective_higher_is_better=[False],
        strategy_options=Options(max_fevals=trials),
        max_fevals=trials,
        budget=util.TuningBudget(None, trials),
        verbose=False,
        cache={},
    )
    random.seed(seed)
    np.random.seed(seed)
    with (
        contextlib.suppress(BudgetSpent),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        for _ in range(trials):
            strategy_map[strategy].tune(legal, runner, options)
    return list(runner.tried)
