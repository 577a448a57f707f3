import itertools
import json
import subprocess
import sys

import pytest

from tests.samples import write
from tests.tuner.dask_cluster import dask_cluster
from tests.waiting import until

SWEEP = ("matmul", "m=1,100,512", "k=256,1024", "n=640", "elementwise", "expr=exp(x)", "x=99x512")
# Logs which worker ran which config, and when.
TRIAL = """
import os, sys, time
start = time.time()
time.sleep(0.1)
with open(sys.argv[1], "a") as log:
    print(os.environ["WORKER"], sys.argv[2], start, time.time(), file=log)
print(100 + abs(int(sys.argv[2]) - 8))
"""


def test_local_processes_give_a_serial_runs_results(cli):
    serial = cli("tune", *SWEEP, "--json", "--db", "serial.db").stdout
    assert cli("tune", *SWEEP, "--json", "--jobs", 2).stdout == serial


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    with dask_cluster(tmp_path, 2, "ascend910b2") as started:
        yield started


def test_a_cluster_predicts_as_a_serial_run_and_survives_a_lost_worker(cli, cluster, tmp_path):
    address, workers = cluster
    serial = cli("tune", *SWEEP, "--json", "--db", "serial.db").stdout
    assert cli("tune", *SWEEP, "--json", "--cluster", address).stdout == serial

    log = write(tmp_path / "trials.log", "")
    command = f"{sys.executable} {write(tmp_path / 'trial.py', TRIAL)} {log} {{headSplit}}"
    work = ["paged_attention", "num_tokens=4", "num_heads=16", "head_size=64", "context=128"]
    tune = ["tune", *work, "--measure", command, "--trials", "16", "--cluster", address, "--json"]
    assert "--resources ascend910b3=1" in cli(*tune, "--device", "910b3", status=1).stderr

    def trials():
        return [line.split() for line in log.read_text().splitlines()]

    job = subprocess.Popen(
        [sys.executable, "-m", "tiletune", *tune], cwd=tmp_path, stdout=subprocess.PIPE
    )
    until(lambda: len({trial[0] for trial in trials()}) == 2 or job.poll() is not None)
    workers[0].kill()
    (row,) = json.loads(job.communicate(timeout=120)[0])
    assert (row["config"]["headSplit"], row["evidence"], row["reason"]) == (8, "measured", None)
    assert {int(trial[1]) for trial in trials()} == set(range(1, 17))
    for worker in "01":
        spans = sorted(tuple(map(float, trial[2:])) for trial in trials() if trial[0] == worker)
        assert spans and all(one[1] <= later[0] for one, later in itertools.pairwise(spans))
