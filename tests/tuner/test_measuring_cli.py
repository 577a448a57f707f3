"""Measuring end to end, through the real command and real processes."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNEL = """
name = "toy"
sources = ["bench.sh"]
[fields]
n = "size"
[parameters]
x = {values}
[measure]
a100 = "sh bench.sh {{x}}"
"""
# Notes each call. While the file `stall` exists, the fifth call hangs.
BENCH = """
echo $1 >> calls
if [ -e stall ] && [ $(wc -l < calls) -eq 5 ]; then touch stalled; sleep 60; fi
echo time_us=$((100 - 5 * $1))
"""
TUNE = ("tune", "toy.toml", "n=64", "--device", "a100", "--json")


def declare(folder, size, bench=BENCH):
    (folder / "toy.toml").write_text(KERNEL.format(values=list(range(1, size + 1))))
    (folder / "bench.sh").write_text(bench)


def calls(folder):
    return [int(x) for x in (folder / "calls").read_text().split()]


def only(done):
    [result] = json.loads(done.stdout)
    return result


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_job_resumes_without_repeating_a_trial(cli, tmp_path, blow):
    declare(tmp_path, 9)
    (tmp_path / "stall").touch()
    command = [sys.executable, "-m", "tiletune", *TUNE]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        while not (tmp_path / "stalled").exists():
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.02)
        job.send_signal(blow)
        assert "Traceback" not in job.communicate()[1]
    result = only(cli(*TUNE))
    assert (result["config"], result["time_us"], result["default_time_us"]) == ({"x": 9}, 55, 95)
    ended = calls(tmp_path)[:4] + calls(tmp_path)[5:]
    assert sorted(ended[:9]) == list(range(1, 10))
    assert len(ended) == 9 + 1 + 12  # the search, the reference and the finals


def test_widening_measures_what_is_new_and_a_changed_source_everything(cli, tmp_path):
    def measured(size, bench=BENCH):
        declare(tmp_path, size, bench)
        (tmp_path / "calls").write_text("")
        assert only(cli(*TUNE))["config"] == {"x": size}
        return calls(tmp_path)

    measured(7)
    assert measured(7) == []
    assert set(measured(9)) == {8, 9} | {1, 7}  # The default and the incumbent are finalists.
    assert set(measured(9, BENCH + "# changed")) == set(range(1, 10))


def test_crashes_hangs_and_bad_times_do_not_end_the_search(cli, tmp_path):
    faults = "case $1 in 6) kill -SEGV $$;; 5) sleep 60 & wait;; 4) echo nan; exit;; esac"
    declare(tmp_path, 6, faults + BENCH)
    result = only(cli(*TUNE, "--timeout", "1"))
    assert (result["config"], result["evidence"]) == ({"x": 3}, "measured")


def test_a_built_in_kernel_stores_a_measurement_or_nothing(cli):
    work = ("matmul", "m=256", "k=256", "n=256", "--json")
    failed = cli("tune", *work, "--measure", "sh -c 'echo no device >&2; exit 1'", status=1)
    assert "no device" in only(failed)["error"]
    assert only(cli("query", *work))["match"] == "default"
    cli("tune", *work, "--trials", "8", "--measure", "echo {m0}")
    result = only(cli("query", *work))
    assert (result["evidence"], result["time_us"]) == ("measured", result["config"]["m0"])


def test_the_example_is_built_with_its_tuned_tiles(cli, tmp_path):
    shutil.copytree(ROOT / "examples" / "own_kernel", tmp_path, dirs_exist_ok=True)
    tuned = only(cli("tune", "kernel.toml", "n=300", "--device", "cpu", "--trials", "2", "--json"))
    make = ["make", "--silent", "time", "N=300", f"TILETUNE={sys.executable} -m tiletune"]
    done = subprocess.run(make, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"^time_us=\d", done.stdout, re.MULTILINE)
    header = (tmp_path / "build" / "tiletune.h").read_text()
    assert f"#define TILETUNE_TILE_ROWS {tuned['config']['tile_rows']}\n" in header
    assert "measured" in header
