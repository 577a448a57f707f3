import numpy as np

from tiletune.kernels.configs import config_at, grid, take
from tiletune.tuner.strategies.lattice import Lattice

CONFIGS = grid(tile=[64, 16, 32], order=["mn", "nm"], fixed=[1], unroll=[1, 2, 4])
LATTICE = Lattice(CONFIGS)


def test_neighbours_differ_in_exactly_one_parameter():
    configs = [config_at(CONFIGS, row).items() for row in range(LATTICE.size)]
    for row, config in enumerate(configs):
        expected = [other for other, theirs in enumerate(configs) if len(config - theirs) == 1]
        assert sorted(LATTICE.neighbours(row)) == expected


def test_a_foreign_config_moves_to_the_closest_values():
    assert LATTICE.locate({"tile": 40, "order": "nm", "unroll": 99, "extra": 0}) == [1, 1, 2]
    assert LATTICE.locate({"tile": 1, "order": "mn", "unroll": 2}) == [0, 0, 1]
    assert LATTICE.locate({"tile": 16, "order": "zigzag", "unroll": 2}) is None
    assert LATTICE.locate({"tile": 16, "order": "mn"}) is None


def test_nearest_keeps_to_the_allowed_rows():
    (row,) = LATTICE.nearest([0, 1, 2], np.asarray(CONFIGS["tile"] != 16))
    assert config_at(CONFIGS, row) == {"tile": 32, "order": "nm", "fixed": 1, "unroll": 4}


def test_points_lead_back_to_their_rows():
    legal = take(CONFIGS, CONFIGS["tile"] * CONFIGS["unroll"] < 256)
    lattice = Lattice(legal)
    assert lattice.rows_at(lattice.points[:, ::-1]).tolist() == list(range(lattice.size))[::-1]
    assert lattice.rows_at(lattice.stacked([[2, 0, 2], [2, 1, 2]])).tolist() == [-1, -1]
