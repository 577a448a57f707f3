"""The one search loop: on a cost model, on hardware, and for `tiletune.search`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

P = TypeVar("P")


class Proposer(Protocol[P]):
    """A `Strategy`, whose proposals are rows, or what plans several of them."""

    def propose(self) -> P | None: ...

    def observe(self, proposal: P, time_us: float | None, /) -> None: ...


def search_loop(
    proposer: Proposer[P],
    evaluate: Callable[[Iterator[P]], Iterable[tuple[P, float | None]]],
    may_go_on: Callable[[int], bool],
) -> Iterator[tuple[P, float | None]]:
    """Each proposal with its time, or None for a failure, once the proposer has been told it.

    `evaluate` draws one whenever it has room. `may_go_on` is given how many were drawn.
    """

    def proposals() -> Iterator[P]:
        drawn = 0
        while may_go_on(drawn) and (proposal := proposer.propose()) is not None:
            drawn += 1
            yield proposal

    for proposal, time_us in evaluate(proposals()):
        proposer.observe(proposal, time_us)
        yield proposal, time_us
