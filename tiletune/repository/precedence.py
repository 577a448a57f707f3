"""Which of two records wins, and when one is stale."""

import json
from collections.abc import Mapping
from functools import cache

from tiletune import devices, kernels
from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.kernels.base import Kernel, Workload
from tiletune.kernels.space import Space
from tiletune.repository.records import EVIDENCE, EXACT, Record, Subject

# The least difference that two separate measuring jobs can be trusted to show.
_LEAST_NOISE = 0.02


def rank(record: Record) -> tuple[bool, int]:
    """Pinned wins, then measured, then imported, then predicted."""
    return record.pinned, EVIDENCE.index(record.evidence)


def built_with(space: Space) -> str:
    if space.code:
        parts = space.code.made_with()
        return f"{parts.get('compiler', 'no C compiler')}, source {parts['source']}"
    return str(getattr(space, "built_with", str)())


def predicted_with(space: Space) -> str:
    return f"model {space.model and space.model.version}, device {space.device.fingerprint}"


def is_stale(record: Record, space: Space) -> bool:
    if record.evidence == "imported":
        return False
    current = built_with(space) if record.evidence == "measured" else predicted_with(space)
    return record.made_with != current


def wins(new: Record, stored: Record, space: Space | None) -> bool:
    """Without the workload's space, legality and staleness are unknown and count as equal."""
    # A pin that is illegal here may be legal on the device file that it was made with.
    if stored.pinned and not new.pinned:
        return False
    standings = [_standing(record, space) for record in (new, stored)]
    if standings[0] != standings[1]:
        return standings[0] > standings[1]
    if new.made_with != stored.made_with or new.time_us is None or stored.time_us is None:
        return False
    if new.evidence == "measured":
        noise = max(new.spread or 0, stored.spread or 0, _LEAST_NOISE)
        return new.time_us < stored.time_us * (1 - noise)
    # On equal times, remember the search that proves the optimum.
    return (new.time_us, new.strategy != EXACT) < (stored.time_us, stored.strategy != EXACT)


def _standing(record: Record, space: Space | None) -> tuple[object, ...]:
    if space is None:
        return rank(record)
    return space.refusal(record.config) is None, rank(record), not is_stale(record, space)


class Spaces:
    """Finds the workloads and spaces of stored records, as far as this process knows them."""

    def __init__(self, own: Mapping[str, Kernel], *described: Device | None) -> None:
        self._own = own
        self._described = {device.name: device for device in described if device}
        self._named = cache(devices.named)

    def workload(self, subject: Subject) -> Workload | None:
        try:
            return kernels.by_name(subject.kernel, self._own).workload(json.loads(subject.workload))
        except InputError:
            return None

    def space(self, subject: Subject) -> Space | None:
        device = self._described.get(subject.device) or self._named(subject.device)
        work = self.workload(subject)
        try:
            return None if work is None else Space.of(work, device)
        except InputError:
            return None

    def wins(self, new: Record, stored: Record) -> bool:
        return wins(new, stored, self.space(new.subject))
