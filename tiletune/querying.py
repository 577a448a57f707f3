"""Answering a command's requests from the repository."""

from collections.abc import Sequence

from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.formats.request import Request
from tiletune.repository.lookup import default_answer, lookup
from tiletune.repository.store import Store
from tiletune.tuner.outcome import Outcome, open_space


def answer_all(
    store: Store | None, requests: Sequence[Request], device: Device, exact: bool = False
) -> list[Outcome]:
    """Without a store, the defaults. With `exact`, a miss fails."""
    outcomes = []
    for request in requests:
        space = open_space(request, device)
        if isinstance(space, Outcome):
            outcomes.append(space)
            continue
        answer = (
            lookup(store, space, request.akg_key, not exact) if store else default_answer(space)
        )
        outcome = Outcome(request, device.name, answer)
        if exact and answer.match != "exact":
            outcome = outcome._replace(status="failed", reason="no exact record")
        outcomes.append(outcome)
    return outcomes


def with_akg_attrs(store: Store, outcome: Outcome, device: Device) -> Outcome:
    """Adds what AKG would take from an export, if the request is a description."""
    description, key = outcome.request.description, outcome.request.akg_key
    if description is None or key is None:
        return outcome
    from tiletune.builder import exported_tree
    from tiletune.formats.akg.tree import taken_by_akg

    try:
        attrs = taken_by_akg(exported_tree(store, device, key), key, description)
    except InputError as error:
        return outcome._replace(status="failed", reason=str(error))
    return outcome._replace(akg_attrs=attrs)


def missed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [one for one in outcomes if one.answer is not None and one.answer.match != "exact"]
