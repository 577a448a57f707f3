"""Killing commands at random moments, for a test and for benchmarks/kills.py."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from tests.samples import write

TILETUNE = [sys.executable, "-m", "tiletune"]
# Prints each result as the job reports it.
TUNE = """
import sys, tiletune
for m in range(1, 10**6):
    record = tiletune.tune(tiletune.workload("matmul", m=m, k=64, n=int(sys.argv[1])))
    print(m, record.time_us, flush=True)
"""


def akg_tree(name, entries):
    leaf = {"float16-": {"dim": "0 0 8 1"}}
    return {name: {f"{size}-": leaf for size in range(entries)}}


def select(folder, sql, *values):
    with closing(sqlite3.connect(folder / "tiletune.db")) as db:
        return db.execute(sql, values).fetchall()


def prepare(folder, entries):
    write(folder / "seed.json", akg_tree("first", entries))
    subprocess.run([*TILETUNE, "seed", "seed.json"], cwd=folder, check=True, capture_output=True)


def kill_once(folder, command, started, delay_s):
    """Kills `delay_s` after `started()` holds. Gives the output, and whether it was cut short."""
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None and not started():
            time.sleep(0.0002)
        time.sleep(delay_s)
        job.kill()
        output = job.communicate()[0].decode()
    # Our own reader comes first: it must cope with the journal that was left behind.
    subprocess.run(
        [*TILETUNE, "query", "matmul", "m=1", "k=1", "n=1"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    assert select(folder, "PRAGMA integrity_check") == [("ok",)]
    return output, job.returncode != 0


def kill_tune(folder, number, rng):
    n = 16 + number
    writing = (folder / "tiletune.db-journal").exists
    command = [sys.executable, "-c", TUNE, str(n)]
    output, cut = kill_once(folder, command, writing, rng.uniform(0, 0.2))
    found = select(folder, "SELECT workload, time_us FROM records")
    stored = {(w["m"], w["n"]): time_us for text, time_us in found if (w := json.loads(text))}
    for m, time_us in map(str.split, output.split("\n")[:-1]):
        assert stored[int(m), n] == float(time_us)
    return cut


def kill_seed(folder, number, rng, entries):
    write(folder / "seed.json", akg_tree(f"seed{number}", entries))
    writing = (folder / "tiletune.db-journal").exists
    delay_s = rng.uniform(0, entries * 2e-5)
    output, cut = kill_once(folder, [*TILETUNE, "seed", "seed.json"], writing, delay_s)
    ((count,),) = select(
        folder, "SELECT count(*) FROM akg_entries WHERE compute = ?", f"seed{number}"
    )
    assert count == entries if output else count in (0, entries)
    return cut


def kill_export(folder, number, rng):
    old = write(folder / "out" / f"{number}" / "export.json", "old")
    command = [*TILETUNE, "export", "--format", "akg", "-o", old]

    def writing():
        return len(list(old.parent.iterdir())) > 1 or old.stat().st_size != 3

    _, cut = kill_once(folder, command, writing, rng.uniform(0, 0.002))
    assert old.read_text() == "old" or "first" in json.loads(old.read_text())
    return cut
