"""Earlier runs that hold only winners."""

from tiletune.kernels.configs import config_at, grid, take
from tiletune.tuner.strategies import Hints, Origin, create

CONFIGS = grid(tile=range(8, 400, 8), warps=[2, 4, 8], stages=[2, 3, 4, 5])


def config(tile, warps=4, stages=3):
    return {"tile": tile, "warps": warps, "stages": stages}


def first_tiles(number, runs, configs=CONFIGS):
    """`runs` pairs an origin with the tiles that won there."""
    winners = [[(config(tile), 1.0) for tile in tiles] for _, tiles in runs]
    hints = Hints(earlier_runs=winners, sizes=[64], origins=[origin for origin, _ in runs])
    strategy = create("bayes", configs, 0, hints)
    return [config_at(configs, strategy.propose())["tile"] for _ in range(number)]


def test_nearer_sizes_come_first_whatever_the_order_given():
    runs = [(Origin([4096]), [328]), (Origin([60]), [24]), (Origin([256]), [104])]
    assert first_tiles(3, runs) == [24, 104, 328]


def test_this_device_counts_for_more_than_another():
    assert first_tiles(2, [(Origin([64], "H100"), [40]), (Origin([128]), [72])]) == [72, 40]


def test_the_next_pick_serves_the_runs_that_the_last_did_not():
    alike = [(Origin([64], device), [40, 48]) for device in "abc"]
    first, second, _ = first_tiles(3, [*alike, (Origin([64], "d"), [200])])
    assert first in (40, 48)
    assert second == 200


def test_a_winner_that_is_not_legal_here_moves_to_the_nearest_config():
    legal = take(CONFIGS, CONFIGS["tile"] * CONFIGS["stages"] <= 600)
    assert first_tiles(1, [(Origin([64]), [216])], legal) == [200]


def test_the_search_goes_on_from_the_winners():
    strategy = create("bayes", CONFIGS, 0, Hints(earlier_runs=[[(config(120), 1.0)]]))
    times = []
    for _ in range(40):
        tried = config_at(CONFIGS, row := strategy.propose())
        times.append(1 + (tried["tile"] / 160 - 1) ** 2 + abs(tried["stages"] - 4) / 10)
        strategy.observe(row, times[-1])
    assert times[0] == 1 + 1 / 16 + 1 / 10
    assert min(times) < 1.01
