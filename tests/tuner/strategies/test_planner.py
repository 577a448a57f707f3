"""Several sizes of a made-up kernel, whose best tile grows with the size."""

from collections import Counter

import numpy as np
import pytest

from tiletune.kernels.configs import config_at, count, grid, take
from tiletune.tuner.strategies import NAMES, Hints, Origin
from tiletune.tuner.strategies.planner import Planner, Size

CONFIGS = grid(tile=[8, 16, 32, 64, 128], depth=[1, 2, 4, 8], pack=[False, True])
ALL = count(CONFIGS)
NS = [64, 128, 256, 512, 1024, 2048, 4096, 8192]


def time_us(n, config):
    if config["tile"] * config["depth"] > 512:
        return None
    off = np.log2(config["tile"]) - np.log2(n) / 2
    waste = 0.1 * off**2 + 0.1 * abs(np.log2(config["depth"] / 4)) + 0.3 * (not config["pack"])
    return float(n * (1 + waste))


def sizes(ns=NS, trials=ALL, **hints):
    return [Size(CONFIGS, Hints(sizes=[n], **hints), trials) for n in ns]


def measured(size, row):
    return time_us(size.hints.sizes[0], config_at(size.configs, row))


def drain(planner, given, in_flight=1):
    """Every proposal, with the newest result coming back first."""
    pairs, out = [], []
    while True:
        while len(out) < in_flight and (pair := planner.propose()):
            out.append(pair)
            pairs.append(pair)
        if not out:
            return pairs
        index, row = out.pop(-1 if len(pairs) % 2 else 0)
        planner.observe(index, row, measured(given[index], row))


def score(given, pairs):
    def least(size, rows):
        return min(filter(None, (measured(size, row) for row in rows)))

    return np.mean(
        [
            least(size, range(count(size.configs))) / least(size, [r for i, r in pairs if i == at])
            for at, size in enumerate(given)
        ]
    )


@pytest.mark.parametrize("in_flight", [1, 8])
def test_sizes_together_need_few_trials_and_stop_early(in_flight):
    given = sizes()
    planner = Planner(given)
    assert not planner.has_stopped_early(0)
    pairs = drain(planner, given, in_flight)
    assert len(set(pairs)) == len(pairs) < len(NS) * ALL / 4
    assert score(given, pairs) > 0.99
    assert all(map(planner.has_stopped_early, range(len(NS))))


def test_a_central_size_comes_first_and_then_the_furthest():
    given = sizes([64, 128, 512, 2048, 32768])
    begun = list(dict.fromkeys(index for index, _ in drain(Planner(given), given)))
    assert begun[:3] == [2, 4, 0]


def test_sizes_that_arrive_one_at_a_time_stop_sooner_than_the_first():
    runs, origins, given, pairs = [], [], [], []
    for n in NS:
        given += sizes([n], earlier_runs=runs[:], origins=origins[:])
        rows = [row for _, row in drain(Planner(given[-1:]), given[-1:])]
        pairs += [(len(runs), row) for row in rows]
        runs.append([(config_at(CONFIGS, row), measured(given[-1], row)) for row in rows])
        origins.append(Origin([n]))
    assert np.mean([len(run) for run in runs[1:]]) < len(runs[0]) / 2 < ALL / 2
    assert score(given, pairs) > 0.99


def test_a_size_with_a_run_to_go_by_waits_for_its_first_results():
    def batch(**hints):
        planner = Planner(sizes([512], **hints))
        return sum(planner.propose() is not None for _ in range(8))

    run = [(config := config_at(CONFIGS, row), time_us(256, config)) for row in range(ALL)]
    assert batch() == 8
    assert 0 < batch(earlier_runs=[run], origins=[Origin([256])]) <= 3


@pytest.mark.parametrize("name", NAMES)
def test_without_a_least_gain_every_budget_is_spent(name):
    few = take(CONFIGS, slice(3))
    given = [*sizes([64, 4096], trials=12), Size(few, Hints(sizes=[8]), 12)]
    planner = Planner(given, name, least_gain=0)
    planner.observe(0, 5, 100.0)
    pairs = drain(planner, given, in_flight=3)
    assert Counter(index for index, _ in set(pairs)) == {0: 11, 1: 12, 2: 3}
    assert (0, 5) not in pairs
    assert not any(map(planner.has_stopped_early, range(3)))


def test_the_same_seed_and_results_give_the_same_trials():
    given = sizes(NS[:3])
    first, again, other = (drain(Planner(given, seed=seed), given, 4) for seed in (1, 1, 2))
    assert first == again != other


def test_sizes_may_have_different_configs():
    given = [
        Size(take(CONFIGS, CONFIGS["tile"] <= n), Hints(sizes=[n]), ALL) for n in (8, 32, 4096)
    ]
    assert score(given, drain(Planner(given), given)) > 0.99


@pytest.mark.parametrize("heavy", [0, 2])
def test_a_heavy_size_gets_its_trials_before_a_light_one(heavy):
    given = [size._replace(weight=0.0) for size in sizes([256, 512, 1024])]
    given[heavy] = given[heavy]._replace(weight=1.0)
    planner = Planner(given, least_gain=0)
    known = [(index, row) for index in range(3) for row in range(0, ALL, 7)]
    for index, row in known:
        planner.observe(index, row, measured(given[index], row))
    trials = Counter(index for index, _ in drain(planner, given)[:6])
    assert trials[heavy] > trials[2 - heavy]


def test_shared_builds_mean_fewer_configs():
    def configs_built(shared):
        given = sizes(shared_builds=shared)
        runs = [drain(Planner(given, seed=seed), given)[:48] for seed in range(3)]
        return sum(len({row for _, row in pairs}) for pairs in runs)

    assert configs_built(True) < configs_built(False)


def test_a_finished_job_resumes_with_little_left_to_do():
    given = sizes()
    pairs = drain(Planner(given), given)
    resumed = Planner(given)
    for index, row in pairs:
        resumed.observe(index, row, measured(given[index], row))
    more = drain(resumed, given)
    assert not set(more) & set(pairs)
    assert len(more) < len(pairs) / 4


def test_a_size_on_which_nothing_works_is_searched_until_it_is_dropped():
    given = sizes([64, 128])
    planner, failures = Planner(given), 0
    while pair := planner.propose():
        planner.observe(*pair, measured(given[1], pair[1]) if pair[0] else None)
        failures += pair[0] == 0
        if failures == 25:
            planner.drop(0)
    assert failures == 25
    assert [planner.has_stopped_early(size) for size in (0, 1)] == [False, True]


@pytest.mark.parametrize("tiles", [[2, 6, 24], [2, 4, 8, 16, 32, 64]])
@pytest.mark.parametrize("unlucky", range(4))
def test_a_config_that_fails_on_one_size_still_wins_on_the_others(tiles, unlucky):
    given = [Size(grid(tile=tiles), Hints(sizes=[n]), len(tiles)) for n in (24, 30, 40, 48)]
    for seed in range(5):
        planner, tried = Planner(given, seed=seed), set()
        while pair := planner.propose():
            tried.add(pair)
            fails = pair == (unlucky, len(tiles) - 1)
            planner.observe(*pair, None if fails else 9600 / tiles[pair[1]])
        assert {size for size, row in tried if row == len(tiles) - 1} >= {0, 1, 2, 3} - {unlucky}


def test_each_size_starts_at_its_own_models_favourite():
    given = []
    for size in sizes([64, 1024, 16384]):
        predicted_us = np.array([measured(size, row) or np.inf for row in range(ALL)])
        given.append(size._replace(hints=Hints(predicted_us, sizes=size.hints.sizes)))
    firsts = dict(reversed(drain(Planner(given), given)))
    assert score(given, list(firsts.items())) == 1


def test_nothing_to_plan():
    assert Planner([]).propose() is None
    lone = Planner([Size(take(CONFIGS, slice(1)), Hints(), 5)] * 2)
    assert [lone.propose() for _ in range(3)] == [(0, 0), (1, 0), None]
