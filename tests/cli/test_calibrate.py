import json

import pytest

import tiletune
from tiletune import devices
from tiletune.kernels.space import Space
from tiletune.repository import open_repository
from tiletune.repository.records import Run, Subject, Trial

CHIP = devices.find("ascend910b3")
ON_CHIP = ("--device", CHIP.name)


def space_of(tokens, heads):
    work = tiletune.workload("reshape_and_cache", num_tokens=tokens, num_heads=heads, head_size=64)
    return Space.of(work, CHIP)


def write_table(path, extra_us):
    lines = ["kernel,num_tokens,num_heads,head_size,num_token_tile,n_burst,time_us"]
    for tokens, heads in [(t, h) for t in (40, 4000) for h in (1, 2, 4, 8)]:
        space = space_of(tokens, heads)
        time_us = space.model.predict_one(space.default()) + extra_us
        lines.append(f"reshape_and_cache,{tokens},{heads},64,{tokens // 40},1,{time_us:.6f}")
    path.write_text("\n".join(lines))


def test_the_written_device_predicts_the_timings(cli, tmp_path):
    write_table(tmp_path / "times.csv", extra_us=3.0)
    shown = cli("calibrate", "times.csv", "-o", "mine.toml", *ON_CHIP).stdout
    assert all(word in shown for word in ("before", "after", "kept", "8 timings"))
    work = "reshape_and_cache", "num_tokens=400", "num_heads=3", "head_size=64"
    (answer,) = json.loads(cli("query", *work, "--device", "mine.toml", "--json").stdout)
    space = space_of(400, 3)
    assert answer["device"] == CHIP.name
    assert answer["time_us"] == pytest.approx(space.model.predict_one(space.default()) + 3, rel=0.1)


def test_a_device_that_is_no_better_is_not_written(cli, tmp_path):
    write_table(tmp_path / "times.csv", extra_us=0.0)
    done = cli("calibrate", "times.csv", "-o", "mine.toml", *ON_CHIP, status=1)
    assert "nothing was written" in done.stderr
    assert not (tmp_path / "mine.toml").exists()


def test_from_the_trials_in_a_repository(cli, tmp_path):
    space = space_of(400, 2)
    configs = [{"num_token_tile": tile, "n_burst": 1} for tile in (5, 10, 20, 50, 100)]
    trials = [Trial(config, 2 * space.model.predict_one(config)) for config in configs]
    store = open_repository(str(tmp_path / "tiletune.db"))
    store.writer().add_trials(Run(Subject.of(space.workload, CHIP.name), {}, "", trials))
    store.close()
    assert "held-out configs" in " ".join(cli("calibrate", *ON_CHIP).stdout.split())
    assert "timed on ascend910b3" in cli("calibrate", status=2).stderr


def test_the_output_must_be_a_device_file(cli):
    assert ".toml" in cli("calibrate", "times.csv", "-o", "times.csv", status=2).stderr
