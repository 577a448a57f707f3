"""Running the real command and timing it, for the benchmarks that do."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# The benchmarks share sample inputs and process helpers with the tests.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def tiletune(folder, *arguments, status=0, **options):
    command = [sys.executable, "-m", "tiletune", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors, **options)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        said = errors.read()
        assert process.returncode == status and "Traceback" not in said, said[-2000:]
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Run(seconds, cpu_seconds, usage.ru_maxrss / 1024, output.read() or said)
