"""What every strategy promises."""

import numpy as np
import pytest

from tiletune.errors import InputError
from tiletune.kernels.configs import config_at, count, grid, take
from tiletune.tuner.strategies import NAMES, Hints, create

pytestmark = pytest.mark.parametrize("name", NAMES)

BOX = grid(tile=[8, 16, 24, 32], order=["mn", "nm"], pack=[False, True], skew=[-0.5, 0.0], one=[1])
CONFIGS = take(BOX, (BOX["tile"] < 32) | BOX["pack"])
ROWS = list(range(count(CONFIGS)))
NO_HINTS = Hints()


def time_of(row):
    return None if row % 5 == 0 else 10.0 + row * 7 % 11


def drain(strategy, measure=time_of, batch=1):
    """Every proposal, with `batch` out at once and the results coming back in reverse."""
    proposed = []
    while rows := [row for _ in range(batch) if (row := strategy.propose()) is not None]:
        proposed += rows
        for row in reversed(rows):
            strategy.observe(row, measure(row))
    return proposed


@pytest.mark.parametrize("batch", [1, 4, 100])
def test_every_row_is_proposed_once_then_none(name, batch, capfd):
    strategy = create(name, CONFIGS, 0, NO_HINTS)
    proposed = drain(strategy, batch=batch)
    assert sorted(proposed) == ROWS
    assert {type(row) for row in proposed} == {int}
    assert strategy.propose() is None
    assert capfd.readouterr() == ("", "")


def test_rows_observed_beforehand_are_not_proposed(name):
    strategy = create(name, CONFIGS, 0, NO_HINTS)
    for row in [*ROWS[::2], 2, 2]:
        strategy.observe(row, time_of(row))
    assert sorted(drain(strategy)) == ROWS[1::2]


def test_the_seed_decides_the_order(name):
    first, again, other = (
        drain(create(name, CONFIGS, seed, NO_HINTS)) for seed in (7, 7, -(2**70))
    )
    assert first == again != other


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "measure",
    [lambda row: None, lambda row: 5.0, lambda row: 1e-300 if row % 2 else 1e300],
    ids=["all fail", "all equal", "extreme"],
)
def test_degenerate_results(name, measure):
    assert sorted(drain(create(name, CONFIGS, 0, NO_HINTS), measure)) == ROWS


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "values",
    [[], [4], [4, 4, 4, 4, 4, 4, 4, 4], [1, "auto", None, 2.5, 10**400, "off", 0, -1]],
    ids=["empty", "single", "alike", "mixed"],
)
def test_degenerate_spaces(name, values):
    hints = Hints(np.ones(len(values)), [[({"x": 4}, 1.0), ({"x": "auto"}, 2.0)]])
    strategy = create(name, {"x": np.array(values, dtype=object)}, 0, hints)
    assert sorted(drain(strategy)) == list(range(len(values)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_useless_hints_do_no_harm(name):
    inside = config_at(CONFIGS, 3)
    runs = [
        [],
        [(inside, None)],
        [({"other": 1}, 2.0), (inside | {"order": "zigzag"}, 2.0)],
        [(inside | {"tile": 4096}, 1.0), (inside | {"tile": "big"}, 3.0), (inside, None)],
    ]
    predicted_us = np.resize([np.nan, np.inf, 0.0, 3.0, -1.0], len(ROWS))
    assert sorted(drain(create(name, CONFIGS, 0, Hints(predicted_us, runs)))) == ROWS


def test_a_misspelt_name_is_answered_with_the_right_one(name):
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        create(name + "s", CONFIGS, 0, NO_HINTS)
