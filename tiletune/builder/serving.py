"""A build's lookups: they survive a broken repository, and say what they serve."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tiletune import environment, querying
from tiletune.errors import RepositoryError, plural, warn
from tiletune.formats.request import Placed
from tiletune.repository import stand_in
from tiletune.repository.interface import Repository, Source
from tiletune.repository.records import Subject
from tiletune.tuner.outcome import Outcome

T = TypeVar("T")

_STALE_NAMED = 5
_MISSES_EXPLAINED = 20
_SIMILAR = 0.7


class Wishes(NamedTuple):
    exact: bool = False
    log_misses: bool = False
    tune: Callable[[Sequence[Placed]], object] | None = None
    """What to do with misses before answering."""


def serve(
    location: str,
    store: Repository,
    placed: Sequence[Placed],
    wishes: Wishes,
    use: Callable[[Source, list[Outcome]], T],
) -> T:
    """What `use` makes of the answers. Only a build that must be exact needs its repository."""
    try:
        if wishes.tune:
            found = zip(placed, querying.answer_all(store, placed, exact=True), strict=True)
            if untuned := [one for one, outcome in found if querying.missed([outcome])]:
                wishes.tune(untuned)
        outcomes = querying.answer_all(store, placed, wishes.exact)
        _warn_of_stale(outcomes)
        if missed := querying.missed(outcomes):
            _explain_misses(store, missed)
            if wishes.log_misses or environment.logs_misses():
                querying.log_misses(store, missed)
        return use(store, outcomes)
    except RepositoryError as error:
        if wishes.exact:
            raise
        source, name = stand_in(location)
        warn(f"{error}. Using {name}")
    outcomes = querying.answer_all(source, placed)
    _warn_of_stale(outcomes)
    return use(source, outcomes)


def _warn_of_stale(outcomes: Sequence[Outcome]) -> None:
    stale = [(one.request, one.answer) for one in outcomes if one.answer and one.answer.stale]
    for request, answer in stale[:_STALE_NAMED]:
        parts = ", ".join(answer.changed)
        warn(f"{request.label}: its record is stale ({parts} changed). See tiletune tune --stale")
    if len(stale) > _STALE_NAMED:
        warn(f"and {plural(len(stale) - _STALE_NAMED, 'more record is', 'more records are')} stale")


def _explain_misses(store: Repository, missed: Sequence[Outcome]) -> None:
    """A mistyped path or device would otherwise give the default without a word."""
    try:
        store.require()
    except RepositoryError as error:
        warn(str(error))
        return
    reader, others = store.reader(), dict[tuple[str, str], None]()
    for answer in filter(None, (one.answer for one in missed[:_MISSES_EXPLAINED])):
        lender = (answer.neighbour or {}).get("device")
        for record in reader.elsewhere(Subject.of(answer.workload, answer.device)):
            name = record.subject.device
            is_meant = answer.workload.definition.is_own or _is_similar(name, answer.device)
            if is_meant and name != lender:
                others[answer.device, name] = None
    for asked, name in others:
        warn(f"there are records under the device {name}, but not under {asked}. See --device")


def _is_similar(a: str, b: str) -> bool:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, a, b).ratio() >= _SIMILAR
