from pathlib import Path

import numpy as np
import pytest

import tiletune
from tests.samples import TINY_MODEL
from tiletune import devices
from tiletune.formats.model_requests import model_requests
from tiletune.formats.request import FileOptions
from tiletune.kernels.configs import grid, take
from tiletune.kernels.space import CostModel, Space
from tiletune.models.serving import Serving
from tiletune.tuner.budget import shared_budgets
from tiletune.tuner.predicting import optimum
from tiletune.tuner.settings import Settings

CHIP = devices.find("ascend910b2")


class ToyModel(CostModel):
    def cost(self, columns):
        return np.asarray(self.space.formula(columns["a"], columns["b"]), dtype=float)

    def contenders(self):
        return [take(self.space.candidates(), slice(at, at + 10)) for at in range(0, 64, 10)]


class Toy(Space):
    parameters = ("a", "b")

    def __init__(self, cost, reverse):
        self.model = ToyModel(self)
        self.formula = cost
        self.step = -1 if reverse else 1

    def limits(self, c):
        return []

    def candidates(self):
        return take(grid(a=range(1, 9), b=range(1, 9)), slice(None, None, self.step))

    def default(self):
        return {"a": 4, "b": 4}

    def plan(self, config):
        return dict(config)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("cost", "best"),
    [
        (lambda a, b: a * 0 + 1, (4, 4)),
        (lambda a, b: 2 - (a >= 6), (6, 4)),
        (lambda a, b: 2 - ((a == 1) | ((a == 5) & (b == 5))), (1, 4)),
        (lambda a, b: 1 + abs(a - 7) + abs(b - 2), (7, 2)),
    ],
)
def test_ties_go_towards_the_default(cost, best, reverse):
    assert tuple(optimum(Toy(cost, reverse)).values()) == best


def test_a_gain_too_small_to_mean_anything_keeps_the_default(tmp_path):
    slow_start = tmp_path / "chip.toml"
    slow_start.write_text('like = "ascend910b2"\n[cube]\nlaunch_us = 100000')
    work = tiletune.workload("matmul", m=512, k=512, n=512)
    default = tiletune.lookup(work, db=tmp_path / "none.db").config
    assert tiletune.tune(work, db=tmp_path / "a.db").config != default
    assert tiletune.tune(work, slow_start, tmp_path / "b.db").config == default


def test_a_models_trials_go_where_the_time_is():
    wide = TINY_MODEL | {"intermediate_size": 65536, "model_type": "llama"}
    options = FileOptions(Serving(tokens=[512], context=128))
    requests = model_requests(wide, Path(__file__).with_name("config.json"), {}, options)
    spaces = {one.workload: Space.of(one.workload, CHIP) for one in requests}
    budgets = shared_budgets(requests, spaces, Settings(trials=20))
    trials = {one.use.layer: budgets[one.workload].trials for one in requests}
    assert trials["mlp down"] > 20 > trials["residual"] >= 2
    assert 19 * len(budgets) <= sum(one.trials for one in budgets.values()) <= 20 * len(budgets)
