"""The learning strategies must learn. Each test is far beyond what random picks achieve."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tiletune.kernels.configs import config_at, count, grid
from tiletune.tuner.strategies import Hints, create

TILES = 16 * np.arange(1, 17)
CONFIGS = grid(m=TILES, n=TILES, unroll=[1, 2, 4, 8], order=["mn", "nm"], pack=[False, True])
NO_HINTS = Hints()


def bowl(configs, m=96, n=160):
    """Times whose optimum is 1."""
    tiles = np.log2(configs["m"] / m) ** 2 + np.log2(configs["n"] / n) ** 2
    return 1 + tiles + 0.2 * np.abs(np.log2(configs["unroll"] / 4)) + 0.3 * ~configs["pack"]


TIMES = bowl(CONFIGS)


def tried(trials, times=TIMES, hints=NO_HINTS, seed=0, batch=1, name="bayes", configs=CONFIGS):
    strategy = create(name, configs, seed, hints)
    rows = []
    while len(rows) < trials:
        rows += [strategy.propose() for _ in range(batch)]
        for row in rows[-batch:]:
            strategy.observe(row, times[row] if times[row] < np.inf else None)
    return rows


def mean_best(trials, times=TIMES, **options):
    return np.mean([times[tried(trials, times, seed=seed, **options)].min() for seed in range(3)])


def run_on(times):
    return [(config_at(CONFIGS, row), times[row]) for row in tried(40, times, seed=9)]


@pytest.mark.parametrize("batch", [1, 4])
def test_bayes_finds_the_optimum(batch):
    assert mean_best(50, batch=batch) < 1.02


def test_optuna_turns_to_the_fast_region():
    assert np.median(TIMES[tried(60, name="optuna")[30:]]) < np.quantile(TIMES, 0.25)


def test_bayes_leaves_a_failing_region():
    times = np.where(CONFIGS["m"] * CONFIGS["n"] > 96 * 160, np.inf, TIMES)
    assert mean_best(50, times) < 1.03


def test_the_shortlist_starts_at_the_models_best_and_is_varied():
    rows = tried(4, hints=Hints(predicted_us=TIMES))
    assert TIMES[rows[0]] == 1
    assert TIMES[rows].max() < np.quantile(TIMES, 0.1)
    assert len(set(zip(CONFIGS["m"][rows], CONFIGS["n"][rows], strict=True))) >= 3


def test_trials_correct_a_model():
    predicted_us = 50 * bowl(CONFIGS, m=160) * np.where(CONFIGS["pack"], 1.6, 1)
    assert mean_best(50, hints=Hints(predicted_us)) < 1.06  # the model's own choice takes 1.84


def test_an_earlier_run_saves_trials():
    hints = Hints(earlier_runs=[run_on(3 * bowl(CONFIGS, m=112))])
    assert mean_best(4, hints=hints) < 1.1


def test_misleading_hints_are_overcome():
    assert mean_best(50, hints=Hints(1 / TIMES, [run_on(1 / TIMES)])) < 1.03


def test_a_million_configs():
    tiles = 4 * np.arange(1, 355)
    configs = grid(m=tiles, n=tiles, unroll=[1, 2, 4, 8], pack=[False, True])
    assert count(configs) > 1_000_000
    times = bowl(configs)
    assert times[tried(80, times, configs=configs)].min() < 1.05


def test_a_long_resumed_run_goes_on_improving():
    strategy = create("bayes", CONFIGS, 0, NO_HINTS)
    for row in np.flatnonzero(TIMES > 1.1)[::3].tolist():
        strategy.observe(row, TIMES[row])
    assert TIMES[strategy.propose()] <= 1.1


def test_proposals_do_not_depend_on_blas_threads_or_hash_seed():
    code = f"import runpy; print(runpy.run_path({__file__!r})['tried'](100))"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code],
            env=os.environ | {"OPENBLAS_NUM_THREADS": number, "PYTHONHASHSEED": number},
        )
        for number in "12"
    }
    assert len(outputs) == 1
