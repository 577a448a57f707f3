"""Trials run in a process of their own, which may crash or be killed."""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from tiletune.devices.cpu.trial import Bench, Problem
from tiletune.errors import TuningError

Trial = Callable[[Mapping[str, Any]], float]

_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as w; w.serve(sys.argv[1])"


class Worker(AbstractContextManager[Trial]):
    """Gives a function from a config to microseconds. A lost process is replaced."""

    def __init__(self, problem: Problem, timeout_s: float) -> None:
        self._problem = problem
        self._timeout_s = timeout_s
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Trial:
        self._start()
        return self._trial

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _trial(self, config: Mapping[str, Any]) -> float:
        if self._process is None:
            self._start()
        return float(self._ask(dict(config), self._timeout_s))

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(os.getpid()), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # BLAS threads would go on spinning after the reference, and slow the first trials.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        try:
            self._ask(self._problem, None)  # The reference's time is no config's fault.
        except TuningError as error:
            self._stop()
            raise TuningError(f"cannot prepare the trials: {error}") from None

    def _ask(self, request: object, timeout_s: float | None) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            if not select.select([process.stdout], [], [], timeout_s)[0]:
                raise TuningError(f"timed out after {timeout_s:g} s")
            answer, failure = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            self._stop()
            raise TuningError(f"crashed: {_ending(process.returncode)}") from None
        except BaseException:
            self._stop()
            raise
        if failure:
            raise TuningError(failure)
        return answer

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            # The whole group, since a compiler may be running. Leaving `process` closes its pipes.
            with suppress(BrokenPipeError), process, suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def serve(parent: str) -> None:
    """The first request is the problem, and each later one a config."""
    threading.Thread(target=_die_with, args=(int(parent),), daemon=True).start()
    bench = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            answer, failure = None, None
            try:
                if bench is None:
                    bench = Bench(request)
                else:
                    answer = bench.trial(request)
            except Exception as error:
                failure = str(error) or type(error).__name__
            os.write(sys.stdout.fileno(), pickle.dumps((answer, failure)))


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _ending(status: int) -> str | None:
    return signal.strsignal(-status) if status < 0 else f"exit status {status}"
