"""Taking turns to tune a workload, and waiting little for a repository."""

import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.servers import Server
from tests.waiting import until
from tiletune.errors import RepositoryError
from tiletune.repository import open_repository
from tiletune.repository.records import Subject

ONE, OTHER = (Subject("rig", "blur", f'{{"n":{n}}}') for n in (1, 2))


@pytest.fixture(params=["file", "server"])
def location(request, tmp_path):
    if request.param == "file":
        yield str(tmp_path / "t.db")
    else:
        with Server(tmp_path) as server:
            yield server.url


def test_one_owner_has_a_workload_until_it_gives_it_back_or_its_time_is_up(location):
    def claim(owner, seconds=60, subject=ONE):
        return open_repository(location).writer().claim(subject, str(owner), seconds)

    with ThreadPoolExecutor(8) as threads:
        granted = list(threads.map(claim, range(8)))
    assert sum(granted) == 1
    owner = granted.index(True)
    assert claim("other", subject=OTHER)
    assert not claim("other", 0), "only the owner can give it back"
    assert claim(owner) and not claim("other")
    assert claim(owner, 0) and claim("other", 0.2)
    until(lambda: claim(owner))


def test_a_short_wait_holds_for_a_lock_and_for_a_write_to_a_silent_server(tmp_path):
    path = tmp_path / "t.db"
    open_repository(str(path)).writer().require()
    holder = sqlite3.connect(path)
    holder.execute("BEGIN EXCLUSIVE")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for location in (str(path), f"http://127.0.0.1:{silent.getsockname()[1]}"):
            started = time.monotonic()
            with pytest.raises(RepositoryError, match=r"holds its lock|does not answer"):
                open_repository(location, wait_s=0.1).writer().claim(ONE, "me", 1)
            assert time.monotonic() - started < 60, "the usual waits are 300 s and 600 s"
    holder.close()
