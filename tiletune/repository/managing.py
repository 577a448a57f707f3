"""Listing, pinning and forgetting records."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tiletune.errors import InputError, warn
from tiletune.formats.akg.key import Key
from tiletune.kernels.config_text import parse_config
from tiletune.kernels.space import Space
from tiletune.repository.interface import Reader
from tiletune.repository.lookup import lookup, predicted_pair
from tiletune.repository.precedence import Spaces, is_stale, predicted_with
from tiletune.repository.records import Contents, Record, Subject


class Listed(NamedTuple):
    record: Record
    space: Space | None
    """None where this process does not know the kernel or the device."""
    akg_key: Key | None

    @property
    def stale(self) -> bool | None:
        return is_stale(self.record, self.space) if self.space else None

    @property
    def fields(self) -> Mapping[str, Any]:
        if self.space is not None:
            return self.space.workload.fields
        stored: dict[str, Any] = json.loads(self.record.subject.workload)
        return {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}

    @property
    def gain(self) -> float | None:
        record = self.record
        return record.time_us and record.default_time_us and record.default_time_us / record.time_us

    def as_json(self) -> dict[str, Any]:
        record, space = self.record, self.space
        refusal = space and space.refusal(record.config)
        measured = record.evidence == "measured"
        return {
            "kernel": record.subject.kernel,
            "workload": dict(self.fields),
            "device": record.subject.device,
            "config": record.config,
            "plan": space.plan(record.config) if space and not refusal else None,
            "time_us": record.time_us,
            "default_time_us": record.default_time_us,
            "evidence": record.evidence,
            "match": "exact",
            "time_evidence": record.time_us and ("measured" if measured else "predicted"),
            "spread": record.spread,
            "pinned": record.pinned,
            "stale": self.stale,
            "akg_key": self.akg_key and self.akg_key._asdict(),
            "strategy": record.strategy,
            "trials": record.trials,
            "made_with": record.made_with,
            "notes": [f"illegal here: {refusal}"] if refusal else [],
        }


class Selection(NamedTuple):
    kernel: str | None = None
    fields: Mapping[str, Sequence[object]] = {}
    """Field -> the values it may have."""
    evidence: str | None = None
    stale: bool = False
    pinned: bool = False

    def admits(self, record: Record) -> bool:
        if self.kernel not in (None, record.subject.kernel):
            return False
        if self.evidence not in (None, record.evidence) or (self.pinned and not record.pinned):
            return False
        stored = json.loads(record.subject.workload) if self.fields else {}
        values = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return all(values.get(name) in allowed for name, allowed in self.fields.items())


def select(contents: Contents, selection: Selection, spaces: Spaces, sort: str) -> list[Listed]:
    keys = {link.subject: link.key for link in reversed(contents.akg_keys)}
    listed = [
        Listed(record, spaces.space(record.subject), keys.get(record.subject))
        for record in contents.records
        if selection.admits(record)
    ]
    listed = sorted((one for one in listed if one.stale or not selection.stale), key=_natural_order)
    if sort == "time":
        return sorted(listed, key=lambda one: -(one.record.time_us or 0))
    return sorted(listed, key=lambda one: -(one.gain or 0)) if sort == "gain" else listed


def _natural_order(listed: Listed) -> tuple[Any, ...]:
    """Numbers by value; the type's name keeps unlike values from being compared."""
    values = [(name, type(value).__name__, value) for name, value in listed.fields.items()]
    return *listed.record.subject[:2], values


def pinned_record(store: Reader, space: Space, key: Key | None, text: str | None) -> Record:
    """The record that pins the config in `text`, or else the config that the workload has now."""
    subject = Subject.of(space.workload, space.device.name)
    current = lookup(store, space, key, neighbours=False)
    if text is None and current.match != "exact":
        raise InputError("it has no record to pin. Tune it first, or give --config")
    config = current.config if text is None else parse_config(space, text)
    if refusal := space.refusal(config):
        raise InputError(f"the config is illegal on {space.device.name}: {refusal}")
    stored, _ = store.find(subject)
    if stored is not None and stored.config == config:
        return stored._replace(pinned=True)
    if stored is not None and stored.evidence == "measured":
        warn(
            f"{space.workload}: the pin replaces a measured record. Its trials stay, so after "
            "pin --remove the same tune command brings it back"
        )
    time_us, default_us = predicted_pair(space, config)
    from_outside = time_us is None or (current.evidence == "imported" and current.config == config)
    return Record(
        subject,
        space.workload.size_fields,
        config,
        "imported" if from_outside else "predicted",
        time_us,
        default_us,
        pinned=True,
        made_with=predicted_with(space),
    )


def unpinned_record(store: Reader, space: Space) -> Record:
    stored, _ = store.find(Subject.of(space.workload, space.device.name))
    if stored is None or not stored.pinned:
        raise InputError(f"it is not pinned on {space.device.name}")
    return stored._replace(pinned=False)
