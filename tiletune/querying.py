"""Answering a command's requests from the repository."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tiletune.devices.base import Device
from tiletune.errors import InputError, RepositoryError, warn
from tiletune.formats.request import Request
from tiletune.repository.interface import AnyStore, Source
from tiletune.repository.lookup import lookup
from tiletune.tuner.outcome import Outcome, open_space

T = TypeVar("T")


def answer_all(
    source: Source, requests: Sequence[Request], device: Device, exact: bool = False
) -> list[Outcome]:
    """With `exact`, a miss fails."""
    opened = [(open_space(request, device), request) for request in requests]
    asked = [(space, one.akg_key) for space, one in opened if not isinstance(space, Outcome)]
    reader = source.reader(asked, neighbours=not exact)
    outcomes = []
    for space, request in opened:
        if isinstance(space, Outcome):
            outcomes.append(space)
            continue
        answer = lookup(reader, space, request.akg_key, not exact)
        outcome = Outcome(request, device.name, answer)
        if exact and answer.match != "exact":
            outcome = outcome._replace(status="failed", reason="no exact record")
        outcomes.append(outcome)
    return outcomes


def with_akg_attrs(source: Source, outcome: Outcome, device: Device) -> Outcome:
    """Adds what AKG would take from an export, if the request is a description."""
    description, key = outcome.request.description, outcome.request.akg_key
    if description is None or key is None:
        return outcome
    from tiletune.builder import exported_tree
    from tiletune.formats.akg.tree import taken_by_akg

    try:
        attrs = taken_by_akg(exported_tree(source, device, key), key, description)
    except InputError as error:
        return outcome._replace(status="failed", reason=str(error))
    return outcome._replace(akg_attrs=attrs)


def with_fallback(store: AnyStore, exact: bool, step: Callable[[Source], T]) -> T:
    """A repository that is damaged or down stops only a build that must be exact."""
    try:
        return step(store)
    except RepositoryError as error:
        if exact:
            raise
        stand_in, name = store.stand_in()
        warn(f"{error}. Using {name}")
    return step(stand_in)


def missed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [one for one in outcomes if one.answer is not None and one.answer.match != "exact"]
