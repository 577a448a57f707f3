"""The one search loop: on a cost model, on hardware, and for `tiletune.search`."""

from collections.abc import Callable, Iterable, Iterator

from tiletune.tuner.strategies import Strategy

Result = tuple[int, float | None]
"""A row of the configs, and its time or None for a failure."""


def search_loop(
    strategy: Strategy,
    evaluate: Callable[[Iterator[int]], Iterable[Result]],
    may_go_on: Callable[[int], bool],
) -> Iterator[Result]:
    """Each result, once the strategy has been told it.

    `evaluate` draws a row whenever it has room for one. `may_go_on` is given how many were drawn.
    """

    def proposals() -> Iterator[int]:
        drawn = 0
        while may_go_on(drawn) and (row := strategy.propose()) is not None:
            drawn += 1
            yield row

    for row, time_us in evaluate(proposals()):
        strategy.observe(row, time_us)
        yield row, time_us
