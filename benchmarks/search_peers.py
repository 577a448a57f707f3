"""Optuna, SMAC3 and Kernel Tuner on a recorded space, with their default settings.

A repeat is free, and a config outside the space is free and rejected.
"""

import contextlib
import io
import random
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tiletune.tuner.strategies.lattice import Lattice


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


def smac(space, trials, seed):
    """SMAC3's random forest. It cannot be told which configs exist, so each of its proposals
    moves to the nearest untried one, and a failure counts as the slowest time so far."""
    from ConfigSpace import Configuration, ConfigurationSpace
    from smac import HyperparameterOptimizationFacade, Scenario
    from smac.runhistory import TrialInfo, TrialValue

    lattice, rng = Lattice(space.configs), np.random.default_rng(seed)
    box = ConfigurationSpace({n: (0, len(v) - 1) for n, v in lattice.values.items()}, seed=seed)
    untried, rows, slowest = np.ones(lattice.size, dtype=bool), [], 1.0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        scenario = Scenario(
            box, output_directory=Path(folder), deterministic=True, n_trials=trials, seed=seed
        )
        tuner = HyperparameterOptimizationFacade(scenario, lambda config, seed: 0, logging_level=40)
        for _ in range(trials):
            asked = tuner.ask()
            point = [asked.config[name] for name in lattice.values]
            rows.append(row := int(rng.choice(lattice.nearest(point, untried))))
            untried[row] = False
            time_ms = space.times[row] if space.times[row] < np.inf else slowest
            slowest = max(slowest, time_ms)
            values = dict(zip(lattice.values, lattice.points[:, row].tolist(), strict=True))
            trial = TrialInfo(Configuration(box, values), seed=asked.seed)
            tuner.tell(trial, TrialValue(float(time_ms)), save=False)
    return rows


class Runner:
    """Answers Kernel Tuner's strategies from the recording."""

    dev = SimpleNamespace(max_threads=2**30)

    def __init__(self, space, trials, failure):
        self.space, self.trials, self.failure = space, trials, failure
        self.row_of, self.tried = row_numbers(space), {}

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
            return result | self.failure
        return result | {"time": float(self.space.times[row])}


def kernel_tuner(strategy, space, trials, seed):
    """A strategy that stops early is started again, until the budget is spent."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace

    # Its Bayesian search knows a failure only by this time.
    is_bayes = strategy == "bayes_opt"
    failure = {"time": 1e20} if is_bayes else {"__error__": util.RuntimeFailedConfig()}
    runner, values = Runner(space, trials, failure), parameter_values(space)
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
