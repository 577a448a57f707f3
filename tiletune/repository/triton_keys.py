"""What was typed after `triton:NAME`, completed from the kernel's records and misses."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from tiletune import devices
from tiletune.devices.base import Device
from tiletune.errors import InputError, unknown
from tiletune.formats.request import Placed
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.triton.kernel import IDENTITY, TritonKernel
from tiletune.repository.interface import Reader, Repository
from tiletune.repository.records import Contents, Subject

_BUILD = ("source", "triton")


class _Known(NamedTuple):
    date: str
    subject: Subject
    fields: Mapping[str, Any]
    config: Config | None
    """None for a miss."""


def completed(placed: Sequence[Placed], store: Repository, has_device: bool) -> list[Placed]:
    """The source, Triton and device that are left out are the latest that the kernel has had.
    Any other field that is left out stands for all of its stored values."""
    contents, reader = store.contents(trials=False), store.reader()
    history = cache(lambda kernel: _History(contents, kernel))
    found: list[Placed] = []
    for request, device in placed:
        work = request.workload
        if work is None or not isinstance(work.definition, TritonKernel):
            found.append((request, device))
            continue
        named = device if has_device or request.device else None
        for subject in history(work.kernel).meant(work, named):
            kernel = TritonKernel(work.kernel, history(work.kernel).configs(reader, subject))
            whole = request._replace(workload=kernel.workload(subject.fields))
            found.append((whole, named or devices.named(subject.device)))
    return found


class _History:
    """Of one kernel's name, the latest first."""

    def __init__(self, contents: Contents, kernel: str) -> None:
        known = []
        for record in (one for one in contents.records if one.subject.kernel == kernel):
            made = (record.covers or record).provenance  # A pin says nothing of the source's age.
            date = made.date if made else ""
            known.append(_Known(date, record.subject, record.subject.fields, record.config))
        for miss in (one for one in contents.misses if one.subject.kernel == kernel):
            date = str((miss.details or {}).get("date", ""))
            known.append(_Known(date, miss.subject, miss.subject.fields, None))
        if not known:
            raise unknown("kernel", kernel, sorted({r.subject.kernel for r in contents.records}))
        self._known = sorted(known, key=lambda one: one[:2], reverse=True)
        self._names = dict.fromkeys(name for one in self._known for name in one.fields)
        self._records = {one.subject: one for one in self._known if one.config is not None}

    def meant(self, work: Workload, device: Device | None) -> list[Subject]:
        given = self._spelled(work.fields)
        typed = device and Subject.of(work.definition.workload(given), device.name)
        if typed and typed in self._records:
            return [typed]
        known = [one for one in self._known if device and one.subject.device == device.name]
        known = known or self._known
        build = {name: given[name] for name in _BUILD if name in given}
        alike = (one for one in known if given.keys() <= one.fields.keys())  # Names may be shared.
        latest = next((one for one in alike if build.items() <= one.fields.items()), known[0])
        given = {name: latest.fields.get(name) for name in _BUILD} | given
        place = device.name if device else latest.subject.device
        here = (one for one in known if one.subject.device == place)
        if matches := {one.subject for one in here if given.items() <= one.fields.items()}:
            return sorted(matches, key=lambda one: list(map(_sortable, one.fields.values())))
        if missing := sorted(latest.fields.keys() - given.keys() - {one.name for one in IDENTITY}):
            raise InputError(f"{work} has no record on {place}. Give {', '.join(missing)} too")
        return [Subject.of(work.definition.workload({**latest.fields, **given}), place)]

    def configs(self, reader: Reader, subject: Subject) -> list[Config]:
        """Those on record. Its winner is first, so that a pin takes from it what it leaves out."""
        source = subject.fields.get("source")
        kin = (one for one in self._records.values() if one.fields.get("source") == source)
        if (nearest := self._records.get(subject) or next(kin, None)) is None:
            return []
        tried = (trial.config for run in reader.runs(nearest.subject) for trial in run.trials)
        return [nearest.config or {}, *tried]

    def _spelled(self, given: Mapping[str, Any]) -> dict[str, Any]:
        names = self._names
        by_lower = {name.lower(): name for name in names}
        for name in given:
            if name.lower() not in by_lower:
                raise unknown("field", name, names)
        return {name if name in names else by_lower[name.lower()]: v for name, v in given.items()}


def _sortable(value: object) -> tuple[str, Any]:
    return type(value).__name__, value
