import itertools
import random

import pytest

import tiletune
from tests.samples import OWN_KERNEL, write
from tiletune.repository.records import Contents, Record, Subject
from tiletune.repository.rules.sizes import distance
from tiletune.repository.spaces import Spaces
from tiletune.repository.sqlite.store import Store


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tiletune.db"


def matmul(**fields):
    return tiletune.workload("matmul", **{"k": 1024, "n": 1024} | fields)


def test_a_neighbour_is_named_and_never_worse_than_the_default(db):
    for m in (128, 256, 512):
        tiletune.tune(matmul(m=m), db=db)
    answers = [tiletune.lookup(matmul(m=m), db=db) for m in (130, 200, 300, 500)]
    assert all(answer.time_us <= answer.default_time_us for answer in answers)
    assert (answers[-1].match, answers[-1].evidence) == ("neighbour", "predicted")
    assert answers[-1].neighbour["m"] in (128, 256, 512)
    with pytest.raises(tiletune.MissError):
        tiletune.lookup(matmul(m=500), db=db, exact=True)


@pytest.mark.parametrize(
    "change", [{"dtype": "bf16"}, {"trans_b": True}, {"b_format": "nz"}, {"m": 256 * 32}]
)
def test_no_neighbour_of_another_type_or_layout_or_from_far_away(db, change):
    tiletune.tune(matmul(m=256), db=db)
    assert tiletune.lookup(matmul(**{"m": 250} | change), db=db).match == "default"
    assert tiletune.lookup(matmul(m=250), "910b3", db).match == "default"


def test_without_a_model_trials_decide_and_illegal_configs_drop_out(db, tmp_path):
    toy = write(tmp_path / "toy.toml", OWN_KERNEL)
    tiletune.tune(tiletune.workload(toy, n=64), "cpu", db, measure=lambda c: 100 / c["tile"])
    answer = tiletune.lookup(tiletune.workload(toy, n=40), "cpu", db)
    assert (answer.match, answer.config, answer.neighbour) == ("neighbour", {"tile": 32}, {"n": 64})
    assert answer.time_us is None and answer.evidence != "measured"


def test_the_index_finds_the_nearest_records_as_a_scan_does(db):
    def subject(sizes):
        return Subject.of(matmul(**dict(zip("nkm", sizes, strict=True))), "chip")

    fields = matmul(m=1).size_fields
    grid = list(itertools.product([2**power for power in range(4, 13)], repeat=3))
    records = [Record(subject(sizes), fields, {}, "predicted", 1, 1) for sizes in grid]
    store = Store(db)
    store.writer().offer(Contents(records), Spaces({}))
    rng = random.Random(0)
    for _ in range(30):
        asked = [round(2 ** rng.uniform(3, 13)) for _ in range(3)]
        found = store.nearby(subject(asked), fields)[:4]
        scan = sorted(grid, key=lambda sizes: distance(asked, sizes))
        assert [near.sizes[1:] for near in found] == scan[:4]
