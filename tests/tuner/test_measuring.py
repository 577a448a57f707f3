import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.kernels.own.kernels import space_of
from tests.tuner.memory_log import MemoryLog
from tiletune.errors import InputError, TuningError
from tiletune.repository.records import Run, Subject, Trial
from tiletune.tuner import measuring, strategies
from tiletune.tuner.settings import Settings
from tiletune.tuner.together import Search
from tiletune.tuner.trials import Cancelled, Pool, Rig

ALL = Settings("random", 1000)


def measure(
    space, runner, log, settings, pool=None, incumbent=None, progress=bool, should_stop=bool
):
    rig = Rig(runner, pool=pool)
    member = measuring.Measuring(measuring.Bench(should_stop), space, rig, log, settings, incumbent)
    member.on_trial = progress
    search = Search([member], [1], stops_early=False)
    search.run()
    if search.failed:
        raise search.failed[member]
    return member.decide()


class Bench:
    """A runner that notes each x. `time_us` gets x and how often it ran before."""

    def __init__(self, time_us=lambda x, before: 100 + 10 * abs(x - 7)):
        self.time_us, self.calls = time_us, []

    def __call__(self, config):
        before = self.calls.count(config["x"])
        self.calls.append(config["x"])
        return self.time_us(config["x"], before)


@pytest.fixture
def line(tmp_path):
    """The space x = 1..size, whose default is 1."""
    return lambda size: space_of(tmp_path, f"[parameters]\nx = {{from = 1, to = {size}}}")


def first_trials(log):
    return [trial.config["x"] for trial in log.trials() if trial.repeat == 0]


@pytest.mark.parametrize("strategy", strategies.NAMES)
def test_finds_the_best_and_measures_finalists_in_turn(line, strategy):
    bench, seen = Bench(), []
    result = measure(line(12), bench, MemoryLog(), Settings(strategy), progress=seen.append)
    assert result == ({"x": 7}, 100, 0, 160, 3, 12, 0, 26, ())
    assert bench.calls[0] == 1
    rounds = [tuple(bench.calls[start : start + 4]) for start in (14, 18, 22)]
    assert all(sorted(one) == [1, 6, 7, 8] for one in rounds)
    assert len(set(rounds)) == 3
    assert (len(seen), seen[-1][1:]) == (26, (12, 12, 100))


def test_a_small_budget_gets_small_finals(line):
    result = measure(line(100), Bench(lambda x, before: 1000 - x), MemoryLog(), Settings(trials=5))
    assert (result.tried, result.runs) == (5, 12)


def test_the_model_guides_the_search(line):
    space = line(200)
    space.model = SimpleNamespace(predict=lambda c: 1.0 + abs(c["x"] - 150))
    bench = Bench(lambda x, before: 100 + abs(x - 150))
    assert measure(space, bench, MemoryLog(), Settings(trials=4)).config == {"x": 150}


def test_earlier_runs_reach_the_strategy_without_repeats_and_outages(line, monkeypatch):
    log, hints, create = MemoryLog(), [], strategies.create
    run = [Trial({"x": 2}, None, "crash"), Trial({"x": 5}, 5.0), Trial({"x": 5}, 6.0, repeat=1)]
    outage = [Trial({"x": 3}, None, "down"), Trial({"x": 5}, None, "down", repeat=-1)]
    log.earlier_runs = lambda: [Run(Subject("a", "k", "{}"), {}, "", run + outage)]
    monkeypatch.setattr(
        strategies, "create", lambda *given: hints.append(given[3]) or create(*given)
    )
    measure(line(9), Bench(), log, ALL)
    assert hints[0].earlier_runs == [[({"x": 2}, None), ({"x": 5}, 5.0)]]


def test_a_lucky_first_time_does_not_win(line):
    bench = Bench(lambda x, before: {5: 300 if before else 1, 6: 90}.get(x, 100))
    assert measure(line(9), bench, MemoryLog(), ALL)[:2] == ({"x": 6}, 90)


@pytest.mark.parametrize(("gain", "fewest", "most"), [(0, 0, 6), (0.25, 57, 60)])
def test_a_newcomer_must_win_by_more_than_the_noise(line, gain, fewest, most):
    space, noise = line(15), random.Random(0)
    bench = Bench(lambda x, before: (100 - 100 * gain * (x > 1)) * noise.gauss(1, 0.05))
    results = [measure(space, bench, MemoryLog(), ALL) for _ in range(60)]
    assert fewest <= sum(result.config != {"x": 1} for result in results) <= most
    assert 0.02 < sum(result.spread for result in results) / 60 < 0.08


@pytest.mark.parametrize(("incumbent", "winner"), [(8, 8), (3, 4), (99, 4)])
def test_the_incumbent_stays_on_a_tie_only(line, incumbent, winner):
    bench = Bench(lambda x, before: 50 if x in (4, 8) else 100)
    result = measure(line(9), bench, MemoryLog(), ALL, incumbent={"x": incumbent})
    assert (result.config, result.default_time_us) == ({"x": winner}, 100)


def test_finalists_that_fail_on_repeat_give_way(line):
    bench = Bench(lambda x, before: math.nan if x > 6 and before >= 2 else 100 - 10 * x)
    result = measure(line(9), bench, MemoryLog(), ALL)
    assert (result.config, result.failed) == ({"x": 6}, 3)


def test_failures_are_stored_with_their_reasons(line):
    times = {2: 0, 3: math.nan, 4: None, 5: -1.0, 6: math.inf, 7: True, 8: 12}
    log = MemoryLog()
    result = measure(line(8), Bench(lambda x, before: times[x]), log, ALL)
    assert (result.config, result.default_time_us, result.failed) == ({"x": 8}, None, 7)
    reasons = {trial.config["x"]: trial.failure for trial in log.trials()}
    assert reasons[1] == "KeyError: 1"
    assert reasons[3] == "the time is nan; it must be finite and above zero"
    assert reasons[4] == "no time: the measure function returned None"


@pytest.mark.parametrize(("size", "calls"), [(3, 3), (500, 20)])
def test_nothing_measured_is_an_error_that_a_later_run_gets_over(line, size, calls):
    broken, log = Bench(lambda x, before: 1 / 0), MemoryLog()
    with pytest.raises(TuningError, match=r"nothing could be measured.*ZeroDivisionError"):
        measure(line(size), broken, log, Settings("random", 30))
    assert len(broken.calls) == calls
    assert measure(line(size), Bench(), log, Settings("random", 30)).failed == 0


def test_a_bad_region_is_not_an_outage(line):
    bench = Bench(lambda x, before: {1: 100, 60: 50}[x])
    result = measure(line(60), bench, MemoryLog(), ALL)
    assert (result.config, result.tried, result.failed) == ({"x": 60}, 60, 58)


def test_an_outage_at_any_point_stops_the_job_and_spoils_nothing(line):
    space = line(20)
    for working_calls in range(1, 32):
        log, bench = MemoryLog(), Bench()
        dying = Bench(
            lambda x, _, b=bench, n=working_calls: b({"x": x}) if len(b.calls) < n else None
        )
        with pytest.raises(TuningError, match="down"):
            measure(space, dying, log, ALL)
        assert len(dying.calls) <= working_calls + 11
        result = measure(space, bench, log, ALL)
        assert (result.config, result.tried, result.failed) == ({"x": 7}, 20, 0)
        assert sorted(x for x in set(bench.calls)) == list(range(1, 21))
        assert len(bench.calls) <= 20 + 2 + 12 + 5  # with a check, and a round that was cut short


@pytest.mark.parametrize("strategy", ["bayes", "random"])
def test_an_interrupted_job_resumes_within_its_budget(line, strategy):
    log, interrupts = MemoryLog(), 0

    def interrupt(progress):
        raise KeyboardInterrupt

    while True:
        try:
            result = measure(line(40), Bench(), log, Settings(strategy, 12), progress=interrupt)
            break
        except KeyboardInterrupt:
            interrupts += 1
    assert interrupts == len(log.trials()) == 25
    assert len(set(first_trials(log))) == 12
    assert set(Counter((t.config["x"], t.repeat) for t in log.trials()).values()) == {1}
    assert result.runs == 0


@pytest.mark.parametrize("seed", range(10))
def test_a_complete_job_measures_nothing_more(line, seed):
    log, noise = MemoryLog(), random.Random(seed)
    bench = Bench(
        lambda x, before: noise.gauss(100 - x, 5) if before or noise.random() > 0.05 else None
    )
    first = measure(line(30), bench, log, Settings("random", 15, seed=seed))
    again = measure(line(30), bench, log, Settings("random", 15, seed=seed), incumbent=first.config)
    assert (again.config, again.runs) == (first.config, 0)


@pytest.mark.parametrize(("trials", "tried"), [(50, 24), (9, 18)])
def test_a_widened_space_measures_only_what_is_new(line, trials, tried):
    log, search = MemoryLog(), Settings("random", trials)
    measure(line(12), Bench(), log, search)
    assert measure(line(24), Bench(), log, search).tried == tried
    assert len(first_trials(log)) == len(set(first_trials(log))) == tried
    assert measure(line(24), Bench(), log, search).runs == 0


def test_a_narrowed_space_forgets_its_old_winner(line):
    log = MemoryLog()
    measure(line(12), Bench(), log, ALL)
    assert measure(line(5), Bench(), log, ALL).config == {"x": 5}


def test_the_time_limit_ends_the_search_and_leaves_room_for_the_finals(line, monkeypatch):
    bench = Bench()
    monkeypatch.setattr(time, "monotonic", lambda: float(len(bench.calls)))
    result = measure(line(500), bench, MemoryLog(), Settings("random", time_limit_s=100))
    assert result.tried == 80
    assert result.runs <= 100


def test_should_stop_cancels(line):
    bench, log = Bench(), MemoryLog()
    with pytest.raises(Cancelled):
        measure(line(9), bench, log, ALL, should_stop=lambda: len(bench.calls) == 4)
    assert len(log.trials()) == 4


def test_an_unknown_strategy_is_refused_before_any_trial(line):
    bench = Bench()
    with pytest.raises(InputError):
        measure(line(9), bench, MemoryLog(), Settings("anneal"))
    assert not bench.calls


def test_a_pool_runs_trials_at_once_and_only_the_caller_logs(line):
    together, writers = threading.Barrier(3, timeout=20), set()

    def time_us(x, before):
        if x > 1 and not before:
            together.wait()
        return 1000 - 10 * x

    log = MemoryLog()
    with ThreadPoolExecutor(8) as threads:
        result = measure(
            line(40),
            Bench(time_us),
            log,
            Settings(trials=13),
            pool=Pool(threads.submit, 3),
            progress=lambda _: writers.add(threading.current_thread()),
        )
    assert (result.tried, result.failed) == (13, 0)
    assert result.config == {"x": max(first_trials(log))}
    assert writers == {threading.current_thread()}


def test_a_trial_that_kills_its_worker_is_a_failure(line):
    def submit(function, runner, config):
        future = Future()
        if config["x"] == 7:
            future.set_exception(RuntimeError("the worker died"))
        else:
            future.set_result(function(runner, config))
        return future

    result = measure(line(7), Bench(), MemoryLog(), ALL, pool=Pool(submit, 2, kills_worker=bool))
    assert (result.config, result.failed) == ({"x": 6}, 1)
