import itertools
import pickle

import pytest

from tests.kernels.legality import legal_rows
from tests.kernels.own.kernels import declared, space_of
from tiletune.devices import find
from tiletune.devices.base import NamedDevice
from tiletune.errors import InputError
from tiletune.kernels.config_text import parse_config
from tiletune.kernels.configs import config_at, count
from tiletune.kernels.own import space as space_module
from tiletune.kernels.space import Space

KERNEL = """
[fields]
n = "size"
dtype = { type = "dtype", default = "fp32" }
[parameters]
tile = { from = 8, to = 64, step = 8, default = 48 }
unroll = [0, 1, 2, 3]
order = ["row", "col"]
pad = [false, true]
share = [0.5, 1]
[derived]
bytes = "tile * tile * (4 if dtype == 'float32' else 2)"
steps = "tile // unroll"
wide = "tile > 16"
[constraints]
L1 = "bytes <= 12000 * share"
even = "n % tile == 0"
padding = "order == 'row' or not pad"
least = "tile >= 2 * unroll + 4"
"""
LEGAL = {"tile": 16, "unroll": 2, "order": "col", "pad": False, "share": 0.5}


def rows(columns):
    return [config_at(columns, row) for row in range(count(columns))]


@pytest.mark.parametrize("block", [2**17, 7])
def test_configs_match_brute_force(tmp_path, monkeypatch, block):
    monkeypatch.setattr(space_module, "_BLOCK", block)
    space = space_of(tmp_path, KERNEL, n=96)
    axes = range(8, 65, 8), range(4), ["row", "col"], [False, True], [0.5, 1.0]
    expected = [
        {"tile": tile, "unroll": unroll, "order": order, "pad": pad, "share": share}
        for tile, unroll, order, pad, share in itertools.product(*axes)
        if unroll and 4 * tile * tile <= 12000 * share and 96 % tile == 0
        if (order == "row" or not pad) and tile >= 2 * unroll + 4
    ]
    assert rows(space.configs()) == expected
    assert rows(legal_rows(space, space.candidates())) == expected
    assert [c for c in rows(space.candidates()) if space.refusal(c) is None] == expected


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"tile": 48}, "L1: bytes = 9216, over 6000.0"),
        ({"tile": 40, "share": 1}, "even: n = 96, not a multiple of 40"),
        ({"tile": 8, "unroll": 3}, "least: tile = 8, under 10"),
        ({"pad": True}, "padding: order == 'row' or not pad (order=col, pad=true) does not hold"),
        ({"unroll": 0}, "steps: tile // unroll (it divides by zero or passes 2**53) does not hold"),
        ({"unroll": True}, "unroll: True is not among [0, 1, 2, 3]"),
        ({"order": "zig"}, "order: 'zig' is not among ['row', 'col']"),
    ],
)
def test_a_refusal_has_its_numbers(tmp_path, change, refusal):
    assert space_of(tmp_path, KERNEL, n=96).refusal(LEGAL | change) == refusal


def test_typed_values_are_read_by_their_declared_type(tmp_path):
    space = space_of(tmp_path, KERNEL, n=96)
    typed = "tile=16,unroll=2,order=COL,pad=no,share=.5"
    assert repr(parse_config(space, typed)) == repr(LEGAL)


def test_the_plan_has_plain_values(tmp_path):
    plan = space_of(tmp_path, KERNEL, n=96, dtype="half").plan(LEGAL)
    assert repr(plan) == repr(LEGAL | {"bytes": 512, "steps": 8, "wide": False})


@pytest.mark.parametrize(("n", "tile", "share"), [(96, 48, 1.0), (64, 32, 0.5)])
def test_the_default_is_the_nearest_legal_config(tmp_path, n, tile, share):
    expected = {"tile": tile, "unroll": 1, "order": "row", "pad": False, "share": share}
    assert space_of(tmp_path, KERNEL, n=n).default() == expected


def test_an_empty_space_says_why(tmp_path):
    with pytest.raises(InputError, match="no config meets the constraints"):
        space_of(tmp_path, KERNEL, n=7).default()


def test_a_workload_survives_pickling(tmp_path):
    space = space_of(tmp_path, KERNEL, n=96)
    workload = pickle.loads(pickle.dumps(space.workload))
    assert workload == space.workload
    assert Space.of(workload, space.device).default() == space.default()


def test_the_command_goes_by_name_then_target_then_default(tmp_path):
    text = '[parameters]\nx = [1]\n[measure]\nA100 = "a \'b c\'"\nascend = ["d"]\ndefault = "e"'
    assert declared(tmp_path, text).devices == ("a100", "ascend")
    devices = NamedDevice("a100"), find("ascend910b2"), NamedDevice("h100")
    commands = [declared(tmp_path, text).recipe(device).measure for device in devices]
    assert commands == [("a", "b c"), ("d",), ("e",)]


def test_sources_and_command_make_measurements_stale_but_value_lists_do_not(tmp_path):
    def built_with(source="int a;", values="[1]", command="make"):
        (tmp_path / "k.c").write_text(source)
        text = f'sources = ["*.c"]\n[parameters]\nx = {values}\n[measure]\ndefault = "{command}"'
        return str(declared(tmp_path, text).recipe(NamedDevice("a100")).made_with())

    assert built_with() == built_with(values="[1, 2]")
    assert len({built_with(), built_with(source="int b;"), built_with(command="make fast")}) == 3
