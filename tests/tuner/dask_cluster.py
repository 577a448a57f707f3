"""A real Dask scheduler and workers on 127.0.0.1, for tests and benchmarks."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.waiting import until

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(folder, workers, device, first=None, nanny=False):
    """Gives the scheduler's address and the processes: the workers, numbered in `$WORKER`, and
    then the scheduler.

    The first worker offers the resource `first` in place of the device, if that is given.
    """
    from distributed import Client

    processes = []

    def start(role, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOCAL, *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = os.environ | {"WORKER": str(len(processes) - 1)}
        process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **quiet)
        processes.append(process)

    def written_address():
        with suppress(OSError, ValueError):
            return json.loads((folder / "scheduler.json").read_text())["address"]

    (folder / "scheduler.json").unlink(missing_ok=True)
    try:
        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        address = until(written_address)
        for number in range(workers):
            offer = first if first and not number else device
            kind = "--nanny" if nanny else "--no-nanny"
            start("worker", address, kind, "--nthreads", "2", "--resources", f"{offer}=1")
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, [*processes[1:], processes[0]]
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
