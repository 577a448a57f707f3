"""What was typed after `triton:NAME`, completed from the kernel's records and misses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from tiletune import devices
from tiletune.devices.base import Device
from tiletune.errors import InputError, unknown
from tiletune.formats.request import Placed, Request
from tiletune.kernels.base import Workload
from tiletune.kernels.triton.kernel import IDENTITY, TritonKernel
from tiletune.repository.interface import Repository
from tiletune.repository.records import Contents, Subject


class _Known(NamedTuple):
    date: str
    subject: Subject
    fields: Mapping[str, Any]


def completed(placed: Sequence[Placed], store: Repository, has_device: bool) -> list[Placed]:
    """The source, Triton and device that are left out are the latest that the kernel has had.
    Any other field that is left out stands for all of its stored values."""
    contents = cache(lambda: store.contents(trials=False))
    found: list[Placed] = []
    for request, device in placed:
        work = request.workload
        if work is None or not isinstance(work.definition, TritonKernel):
            found.append((request, device))
            continue
        named = device if has_device or request.device else None
        for subject in _meant(work, named, contents()):
            kernel = TritonKernel(work.kernel, _configs(store, subject, contents()))
            whole: Request = request._replace(workload=kernel.workload(subject.fields))
            found.append((whole, named or devices.named(subject.device)))
    return found


def _meant(work: Workload, device: Device | None, contents: Contents) -> list[Subject]:
    known = sorted(_known(contents, work.kernel), reverse=True)
    if not known:
        stored = {record.subject.kernel for record in contents.records}
        raise unknown("kernel", work.kernel, sorted(stored))
    known = [one for one in known if device and one.subject.device == device.name] or known
    given = _spelled(work.fields, [name for one in known for name in one.fields])
    build = {name: given[name] for name in ("source", "triton") if name in given}
    alike = (one for one in known if given.keys() <= one.fields.keys())  # Kernels may share a name.
    latest = next((one for one in alike if build.items() <= one.fields.items()), known[0])
    given = {name: latest.fields.get(name) for name in ("source", "triton")} | given
    place = device.name if device else latest.subject.device
    here = [one for one in known if one.subject.device == place]
    if matches := {one.subject for one in here if given.items() <= one.fields.items()}:
        return sorted(matches, key=lambda one: list(map(_sortable, one.fields.values())))
    if missing := sorted(latest.fields.keys() - given.keys() - {one.name for one in IDENTITY}):
        raise InputError(f"{work} has no record on {place}. Give {', '.join(missing)} too")
    return [Subject.of(work.definition.workload({**latest.fields, **given}), place)]


def _known(contents: Contents, kernel: str) -> Iterator[_Known]:
    for record in contents.records:
        if record.subject.kernel == kernel:
            made = (record.covers or record).provenance  # A pin says nothing of the source's age.
            yield _Known(made.date if made else "", record.subject, record.subject.fields)
    for miss in contents.misses:
        if miss.subject.kernel == kernel:
            date = str((miss.details or {}).get("date", ""))
            yield _Known(date, miss.subject, miss.subject.fields)


def _spelled(given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    by_lower = {name.lower(): name for name in names}
    for name in given:
        if name.lower() not in by_lower:
            raise unknown("field", name, dict.fromkeys(names))
    return {name if name in names else by_lower[name.lower()]: v for name, v in given.items()}


def _configs(store: Repository, subject: Subject, contents: Contents) -> list[Mapping[str, Any]]:
    """Its own winner first, so that a pin takes from that what it leaves out."""
    source = subject.fields.get("source")
    kin = (one for one in contents.records if one.subject.kernel == subject.kernel)
    records = [one for one in kin if one.subject.fields.get("source") == source]
    records.sort(key=lambda one: one.subject != subject)
    tried = [subject, *(one.subject for one in records[:1])]
    runs = (run for one in dict.fromkeys(tried) for run in store.reader().runs(one))
    return [*(one.config for one in records), *(t.config for run in runs for t in run.trials)]


def _sortable(value: object) -> tuple[str, Any]:
    return type(value).__name__, value
