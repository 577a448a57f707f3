"""Ranks configs for an untuned shape from the trials of tuned ones, where there is no model."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

NEAREST = 8
"""How many records to rank from. More add little: their weight falls with the cube of distance."""

MAX_DISTANCE = 4.0
"""How far a record may lie, as the Euclidean distance between the log2 of the sizes."""

_ALIGNMENT = 16  # compilers vectorise and drop tail checks for sizes that divide by this

Key = TypeVar("Key", bound=Hashable)


def rank(
    sizes: Sequence[int], nearby: Iterable[tuple[Sequence[int], Mapping[Key, float | None]]]
) -> list[Key]:
    """The configs that ran on a nearby shape, the most promising for `sizes` first.

    `nearby` holds each record's sizes, and its time for each config (None is a failure). A
    config scores the fraction of each record's best speed that it reached, averaged with more
    weight on similar shapes. Where it was not tried, it counts as that record's typical config,
    so one good result far away does not outweigh several close by. Ties keep the given order.
    """
    asked = _position(sizes)
    leads: dict[Key, float] = {}
    ran: set[Key] = set()
    for their_sizes, times in nearby:
        speeds = {key: 1 / time for key, time in times.items() if time}
        if not speeds:
            continue
        ran.update(speeds)
        closeness = (math.dist(asked, _position(their_sizes)) + 0.5) ** -3
        weight = closeness / max(speeds.values())
        # The added zero keeps a record's winner ahead when it is the only config tried there.
        typical = sum(speeds.values()) / (len(speeds) + 1)
        for key in times:
            leads[key] = leads.get(key, 0.0) + weight * (speeds.get(key, 0.0) - typical)
    return [key for key in sorted(leads, key=leads.__getitem__, reverse=True) if key in ran]


def _position(sizes: Sequence[int]) -> list[float]:
    """Shapes behave alike when their sizes are close and equally well aligned."""
    scales = [math.log2(max(size, 1)) for size in sizes]
    return scales + [math.log2(math.gcd(size, _ALIGNMENT)) for size in sizes]
