"""Running the real command and timing it, for the benchmarks that do."""

import resource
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
    """Through a small process in between, since a child's peak memory starts at its parent's."""
    with tempfile.NamedTemporaryFile("r") as usage:
        command = [sys.executable, __file__, usage.name, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr[-2000:]
        return Run(*map(float, usage.read().split()), done.stdout or done.stderr)


def _run_and_record(usage_file, *arguments):
    start = time.perf_counter()
    status = subprocess.call([sys.executable, "-m", "tiletune", *arguments])
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    Path(usage_file).write_text(f"{seconds} {cpu_seconds} {usage.ru_maxrss / 1024}")
    return status


if __name__ == "__main__":
    sys.exit(_run_and_record(*sys.argv[1:]))
