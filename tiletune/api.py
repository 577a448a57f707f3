"""The Python API. docs/python.md describes it."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from tiletune import devices, environment, kernels
from tiletune.devices.base import Device
from tiletune.environment import Location
from tiletune.errors import InputError, MissError, TuningError, shown
from tiletune.formats.akg.key import typed_key
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.space import Space
from tiletune.repository import lookup as rules
from tiletune.repository import open_store
from tiletune.repository.answer import Answer
from tiletune.repository.interface import AnyStore, Source
from tiletune.repository.records import Miss

if TYPE_CHECKING:
    from tiletune.builder import Build


def workload(kernel: Location, /, **fields: object) -> Workload:
    """A workload of a built-in kernel, or of your own if `kernel` is its TOML file."""
    name = os.fspath(kernel)
    own = {} if name in kernels.NAMES else environment.own_kernels()
    return kernels.find(name, own).workload(fields)


def tune(
    work: Workload,
    device: Location | None = None,
    db: Location | None = None,
    *,
    strategy: str | None = None,
    trials: int | None = None,
    time_limit_s: float | None = None,
    seed: int = 0,
    measure: str | Callable[[Mapping[str, Any]], float] | None = None,
    timeout_s: float = 300.0,
    replace: bool = False,
) -> Answer:
    """Find and store the best config, unless the repository has one as good already.

    `measure` is a command, or a function from a config to microseconds that raises on failure.
    """
    from tiletune.tuner.remote import open_job
    from tiletune.tuner.settings import Settings

    space = _space(work, device)
    space.default()
    settings = Settings(strategy, trials, time_limit_s, seed, measure, timeout_s, replace)
    ((_, outcome),) = open_job(_store(db), space.device, [Request.typed(work)], settings).run()
    if outcome.answer is None:
        raise TuningError(f"{work}: {outcome.reason}")
    return outcome.answer


def lookup(
    work: Workload,
    device: Location | None = None,
    db: Location | None = None,
    *,
    exact: bool = False,
) -> Answer:
    """What a build would get. It never searches, and never creates a database."""
    return _lookup(_store(db), _space(work, device), exact)


def build(
    work: Workload,
    device: Location | None = None,
    db: Location | None = None,
    *,
    exact: bool = False,
    tune_on_miss: bool = False,
    log_misses: bool = False,
) -> "Build":
    """A lookup that a broken repository cannot stop. On the CPU, the result can be called."""
    from tiletune import builder
    from tiletune.querying import with_fallback

    space, store = _space(work, device), _store(db, for_build=True)

    def answer_from(source: Source) -> Answer:
        answer = _lookup(source, space, exact and not tune_on_miss)
        is_due = tune_on_miss and answer.match != "exact" and source is store
        return tune(work, device, db) if is_due else answer

    answer = with_fallback(store, exact, answer_from)
    if answer.match != "exact" and (log_misses or environment.logs_misses()):
        store.log_misses([Miss.of(work, answer.device, typed_key(work))])
    return builder.build(answer)


class Repository:
    """Many lookups on one connection. It may be shared between threads."""

    def __init__(self, db: Location | None = None) -> None:
        self._store = open_store(environment.database(db))

    def lookup(
        self, work: Workload, device: Location | None = None, *, exact: bool = False
    ) -> Answer:
        return _lookup(self._store, _space(work, device), exact)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()


def _lookup(source: Source, space: Space, exact: bool) -> Answer:
    answer = rules.lookup(source.reader(), space, typed_key(space.workload), neighbours=not exact)
    if exact and answer.match != "exact":
        raise MissError(f"{space.workload} on {space.device.name} has no exact record")
    return answer


def _space(work: Workload, device: Location | None) -> Space:
    if not isinstance(work, Workload):
        raise InputError(f"expected a workload from tiletune.workload(), not {shown(work)}")
    name = os.fspath(device or os.environ.get("TILETUNE_DEVICE") or devices.DEFAULT)
    is_file = name[-5:].lower().endswith((".toml", ".ini"))
    found = (
        _device_file(name, _version(name))
        if is_file
        else devices.find(name, work.definition.devices)
    )
    return Space.of(work, found)


@lru_cache(maxsize=32)
def _device_file(name: str, version: object) -> Device:
    return devices.find(name)


def _version(name: str) -> object:
    try:
        status = os.stat(name)  # noqa: PTH116 (pathlib would double a lookup's cost)
    except OSError:
        return None  # reading it will name the cause
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def _store(db: Location | None, for_build: bool = False) -> AnyStore:
    location = environment.database(db)
    folder = "" if location.startswith("/") else os.getcwd()  # noqa: PTH109
    return _open_store(location, folder, for_build)


@lru_cache(maxsize=16)
def _open_store(location: str, folder: str, for_build: bool) -> AnyStore:
    """Stays open between calls. `folder` tells relative paths apart."""
    return open_store(location, for_build)
