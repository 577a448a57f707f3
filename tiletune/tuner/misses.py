"""Turning logged misses into work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tiletune import devices, kernels
from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.formats.request import Request
from tiletune.kernels.base import Kernel
from tiletune.repository.interface import AnyStore
from tiletune.repository.records import Miss
from tiletune.tuner.outcome import Outcome


def targets(
    store: AnyStore, own: Mapping[str, Kernel], only: Device | None
) -> list[tuple[list[Request], Device]]:
    """The misses of one device, or of each, the most frequent first."""
    by_device = defaultdict(list)
    for miss in store.misses(only.name if only else None):
        by_device[miss.device].append(request_of(miss, own))
    return [(requests, only or devices.named(name)) for name, requests in by_device.items()]


def request_of(miss: Miss, own: Mapping[str, Kernel]) -> Request:
    try:
        return Request(kernels.by_name(miss.kernel, own).workload(miss.fields), None, miss.akg_key)
    except InputError as error:
        hint = "For a kernel of your own, give its file: tiletune tune --misses kernel.toml"
        return Request(None, miss.kernel, miss.akg_key, error=f"{error}. {hint}")


def as_miss(outcome: Outcome) -> Miss:
    work = outcome.request.workload
    assert work is not None
    return Miss.of(work, outcome.device, outcome.request.akg_key)


def clear(store: AnyStore, outcomes: Sequence[Outcome]) -> None:
    """Those that failed stay in the log."""
    if done := [as_miss(one) for one in outcomes if one.answer and one.answer.match == "exact"]:
        store.writer().clear_misses(done)
