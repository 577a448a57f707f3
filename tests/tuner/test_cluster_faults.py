"""A cluster's own troubles are never a config's."""

import subprocess
import threading

import pytest

from tests import toy
from tests.repository.abuse import TILETUNE
from tests.samples import write
from tests.tuner.dask_cluster import dask_cluster
from tests.waiting import until

pytest.importorskip("distributed")

SCRIPT = f"""
env > environment
while test -e hold -a $(wc -l < trials) -gt 2; do sleep 0.02; done
{toy.FASTER_WHEN_LARGER}
"""


def variables(folder):
    return dict(
        line.partition("=")[::2] for line in (folder / "environment").read_text().split("\n")
    )


def test_a_worker_measures_as_we_would_and_a_lost_scheduler_fails_no_config(run, tmp_path):
    toy.declare(tmp_path, SCRIPT, tiles=(1, 2, 3, 4, 5, 6))
    hold, tune = write(tmp_path / "hold", ""), ("tune", *toy.TOY)
    with dask_cluster(tmp_path, 1, "cpu", nanny=True) as (address, processes):
        toy.declare(edited := tmp_path / "edited", toy.FASTER_WHEN_SMALLER)
        elsewhere = [*TILETUNE, *tune, "--measure", "sh bench.sh {n} {tile}", "--cluster", address]
        refused = subprocess.run(elsewhere, cwd=edited, capture_output=True, text=True)
        assert "has another bench.sh" in refused.stderr and not toy.trials(tmp_path)
        command = [*TILETUNE, *tune, "--cluster", address]
        job = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        until(lambda: len(toy.trials(tmp_path)) > 2 or job.poll() is not None)
        processes[-1].kill()
        errors = job.communicate(timeout=90)[1]
    assert job.returncode == 1 and "the same command resumes" in errors, errors
    assert "Traceback" not in errors
    (stored,) = run("export").rows["runs"]
    assert [trial["failure"] for trial in stored["trials"]] == [None, None]
    on_worker = variables(tmp_path)
    hold.unlink()
    run(*tune)
    assert toy.tile(run) == 6
    assert on_worker.keys() - variables(tmp_path).keys() <= {"WORKER"}


def test_a_job_on_the_cost_model_ends_once_no_worker_is_left(run, tmp_path, monkeypatch):
    def kill_once_it_has_begun(worker):
        until((tmp_path / "tiletune.db").exists)
        worker.kill()

    with dask_cluster(tmp_path, 1, "cpu") as (address, (worker, _)):
        monkeypatch.setattr("tiletune.tuner.cluster._WAIT_FOR_WORKER_S", 1)
        monkeypatch.setattr("tiletune.tuner.cluster._FETCH_S", 2)
        threading.Thread(target=kill_once_it_has_begun, args=[worker]).start()
        done = run("tune", "matmul", "m=1..999", "k=4096", "n=4096", "--cluster", address, status=1)
    assert "no worker is left" in done.stderr
