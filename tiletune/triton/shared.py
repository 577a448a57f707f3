"""The repository as a launch sees it: shared with other ranks, and perhaps out of order."""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from tiletune import environment
from tiletune.errors import InputError, RepositoryError, warn
from tiletune.repository import is_url, open_repository, stand_in
from tiletune.repository.interface import Repository, Source
from tiletune.repository.records import Miss, Subject
from tiletune.repository.sqlite.store import Store

T = TypeVar("T")

WAIT_S = 5.0
"""For a lock or a server. Ranks that write beside each other take far less."""
CLAIM_S = 15.0
"""How long a rank that was killed holds up the others."""

_PAUSE_S = 60.0  # so that a model's many kernels do not each wait
_POLL_S = 0.1
_LONGEST_TURN_S = 900.0  # The rank that has it may be stuck, or waiting for this one.
_FAULTS = (RepositoryError, InputError)


class Shared:
    """No method raises for a fault of the repository."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._store: Repository | None = None
        self._paused_until = dict.fromkeys(("read", "write", "log"), 0.0)

    @property
    def is_readable(self) -> bool:
        return self._may("read")

    def read(self, step: Callable[[Source], T]) -> T:
        """From the repository, or else from what a server last said."""
        if self.is_readable:
            try:
                return step(self._opened())
            except _FAULTS as error:
                self._pause(error, "Launches go on without it", *self._paused_until)
        return step(stand_in(self._location)[0])

    def write(self, step: Callable[[Repository], T]) -> T | None:
        """None if it cannot be done."""
        if self._may("write"):
            try:
                return step(self._opened())
            except _FAULTS as error:
                self._pause(error, "What is tuned now lasts only for this process", "write")
        return None

    def log(self, miss: Miss) -> None:
        """A token that may only read can log misses, so a refused write says nothing of this."""
        if self._may("log"):
            try:
                self._opened().writer().log_misses([miss])
            except _FAULTS as error:
                self._pause(error, "Misses are not logged", "log")

    def _may(self, use: str) -> bool:
        return time.monotonic() >= self._paused_until[use]

    def _opened(self) -> Repository:
        self._store = self._store or open_repository(self._location, True, WAIT_S)
        return self._store

    def _pause(self, error: Exception, outcome: str, *uses: str) -> None:
        self._paused_until |= dict.fromkeys(uses, time.monotonic() + _PAUSE_S)
        warn(f"{error}. {outcome}")


def shared() -> Shared:
    location = environment.database(None)
    return _shared(location, "" if is_url(location) else str(Path.cwd()))


@cache
def _shared(location: str, folder: str) -> Shared:
    return Shared(location)


@contextmanager
def turn(store: Repository, subject: Subject, is_done: Callable[[], bool]) -> Iterator[bool]:
    """Waits while another process tunes the workload. True if this one is to do it."""
    owner = f"{os.uname().nodename} {os.getpid()} {uuid.uuid4().hex[:8]}"
    deadline = time.monotonic() + _LONGEST_TURN_S
    while not store.writer().claim(subject, owner, CLAIM_S):
        time.sleep(_POLL_S)
        if is_done() or time.monotonic() > deadline:
            yield False
            return
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(CLAIM_S / 5):
            with suppress(*_FAULTS):
                store.writer().claim(subject, owner, CLAIM_S)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield not is_done()
    finally:
        ended.set()
        renewing.join()
        with suppress(*_FAULTS):
            store.writer().claim(subject, owner, 0)


@contextmanager
def scratch() -> Iterator[Repository]:
    """For a job whose results cannot be stored."""
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        store = Store(Path(folder, "scratch.db"), pragmas="PRAGMA synchronous = OFF")
        with closing(store):
            yield store
