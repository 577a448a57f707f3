import random
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import tiletune
from tests.repository import abuse
from tests.samples import MATMUL, write

# Imports first and then waits, so that all processes reach the database together.
CROWD = """
import sys
import sqlite_utils, tiletune.cli.exchange, tiletune.cli.tune, tiletune.cli.query
print("ready", file=sys.stderr, flush=True)
sys.stdin.read()
tiletune.cli.main()
"""
# Root may write anywhere, so it gives its rights up once the code is loaded.
AS_A_READER = """
import os, sys, tiletune
works = [tiletune.workload("matmul", m=m, k=512, n=4096) for m in (1024, 1000)]
for work in works:
    tiletune.build(work, db=sys.argv[1], log_misses=True)
tiletune.tune(works[1], db=sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
print(tiletune.lookup(works[0], db=sys.argv[2]).match)
print(tiletune.build(works[1], db=sys.argv[2], log_misses=True).time_us > 0)
try:
    tiletune.tune(works[1], db=sys.argv[2])
except tiletune.RepositoryError as error:
    print(error)
"""


def test_32_processes_start_together_on_a_new_database(tmp_path):
    commands = [["tune", "matmul", f"m={n + 1}", "k=64,128", "n=64"] for n in range(16)]
    commands += [
        ["seed", write(tmp_path / f"{n}.json", abuse.akg_tree(f"c{n}", 50))] for n in range(8)
    ]
    commands += [["query", "matmul", "m=1..99", "k=64", "n=64"]] * 8
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    crowd = [
        subprocess.Popen([sys.executable, "-c", CROWD, *one], cwd=tmp_path, **pipes)
        for one in commands
    ]
    assert {process.stderr.readline() for process in crowd} == {b"ready\n"}
    for process in crowd:
        process.stdin.close()
    for process in crowd:
        with process:
            errors = process.stderr.read()
            assert process.wait() == 0, errors
    assert abuse.select(tmp_path, "SELECT count(*) FROM records") == [(32,)]
    assert abuse.select(tmp_path, "SELECT count(*) FROM akg_entries") == [(400,)]


def test_kills_lose_nothing_that_was_reported(tmp_path):
    rng = random.Random(0)
    abuse.prepare(tmp_path, 3000)
    cut_short = [
        (
            abuse.kill_tune(tmp_path, number, rng),
            abuse.kill_seed(tmp_path, number, rng, 3000),
            abuse.kill_export(tmp_path, number, rng),
        )
        for number in range(2)
    ]
    assert sum(map(sum, cut_short)) >= 2


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(run, tmp_path):
    run("tune", *MATMUL)
    before = run("export").stdout
    old = write(tmp_path / "old.json", "old")
    write(tmp_path / "large.json", abuse.akg_tree("large", 5000))

    def with_room(room_bytes, *arguments):
        def limit():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

        done = subprocess.run(
            [*abuse.TILETUNE, *arguments], capture_output=True, text=True, preexec_fn=limit
        )
        assert done.returncode and "Traceback" not in done.stderr
        return done.stderr

    assert "disk may be full" in with_room(
        (tmp_path / "tiletune.db").stat().st_size + 8192, "seed", "large.json"
    )
    assert "old.json: cannot write it" in with_room(100, "export", "-o", "old.json")
    assert (run("export").stdout, old.read_text()) == (before, "old")
    assert {path.name for path in tmp_path.iterdir()} == {"tiletune.db", "old.json", "large.json"}


def test_lookups_work_on_a_read_only_file_in_a_read_only_folder(tmp_path):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        db = Path(name) / "tiletune.db"
        tiletune.tune(tiletune.workload("matmul", m=1024, k=512, n=4096), db=db)
        db.chmod(0o444)
        db.parent.chmod(0o555)
        command = [sys.executable, "-c", AS_A_READER, tmp_path / "warm.db", db]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout.startswith("exact\nTrue\n") and "read-only" in done.stdout, done.stderr
        assert "not logged" in done.stderr
        assert list(db.parent.iterdir()) == [db]


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def truncated(path):
    path.write_bytes(path.read_bytes()[:9000])


def scribbled(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xa5" * (len(data) - 4096))


def foreign(path, mode="DELETE"):
    path.unlink()
    execute(path, f"PRAGMA journal_mode = {mode}; CREATE TABLE records (name)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (truncated, "damaged"),
        (scribbled, "damaged"),
        (lambda path: execute(path, "UPDATE records SET config = '{'"), "damaged"),
        (lambda path: path.write_text("x"), "not a SQLite database"),
        (foreign, "another program's"),
        (lambda path: foreign(path, "WAL"), "another program's"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "newer tiletune"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_left_alone(run, tmp_path, spoil, cause):
    db = tmp_path / "tiletune.db"
    run("tune", *MATMUL)
    spoil(db)
    before = db.read_bytes()
    for command in (["tune", *MATMUL], ["query", *MATMUL], ["list"], ["export"], ["pin", *MATMUL]):
        assert cause in run(*command, status=2).stderr
    built = run("build", *MATMUL, "--tune-on-miss")
    assert built.rows["match"] == "default" and cause in built.stderr
    assert db.read_bytes() == before and list(tmp_path.iterdir()) == [db]


def test_damage_far_from_a_write_still_stops_it(run, tmp_path):
    abuse.prepare(tmp_path, 2000)
    db = tmp_path / "tiletune.db"
    damaged = db.read_bytes()[:-4096] + bytes(4096)
    db.write_bytes(damaged)
    assert "damaged" in run("tune", *MATMUL, status=2).stderr
    assert db.read_bytes() == damaged
