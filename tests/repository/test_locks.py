"""While another program holds the lock, and where there are no locks."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.repository.abuse import TILETUNE
from tests.samples import MATMUL, write

# Refuses every lock, as a network drive without a lock service does.
NO_LOCKS = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
int fcntl(int file, int command, void *argument) {
    if (command >= 5 && command <= 7) { errno = CAUSE; return -1; } /* F_GETLK to F_SETLKW */
    return syscall(SYS_fcntl, file, command, argument);
}
int fcntl64(int file, int command, void *argument) { return fcntl(file, command, argument); }
"""


def waiting(*arguments):
    job = subprocess.Popen(
        [*TILETUNE, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert any("waiting up to 300 s for another program" in line for line in job.stderr)
    return job


def test_a_command_says_that_it_waits_and_can_be_interrupted(run):
    run("tune", *MATMUL)
    with closing(sqlite3.connect("tiletune.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        interrupted, patient = waiting("tune", *MATMUL, "bias=true"), waiting("query", *MATMUL)
        interrupted.send_signal(signal.SIGINT)
        assert "Traceback" not in interrupted.communicate(timeout=30)[1]
        assert interrupted.returncode == 130
    assert "exact, predicted" in patient.communicate(timeout=60)[0]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
@pytest.mark.parametrize("cause", ["ENOLCK", "ENOSYS"])
def test_a_file_system_without_locks_is_named(run, cli, tmp_path, cause):
    write(tmp_path / "refuse.c", NO_LOCKS)
    compile_it = ["cc", "-shared", "-fPIC", f"-DCAUSE={cause}", "refuse.c", "-o", "refuse.so"]
    subprocess.run(compile_it, check=True)
    done = cli("tune", *MATMUL, status=2, env={"LD_PRELOAD": str(tmp_path / "refuse.so")})
    assert "does not support locks" in done.stderr
