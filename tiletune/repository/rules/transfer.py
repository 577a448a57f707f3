"""Ranks configs for an untuned shape from the trials of tuned ones, where there is no model."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from tiletune.repository.rules.sizes import alignments, scales

NEAREST = 8
"""How many records to rank from. More add little: their weight falls with the cube of distance."""

MAX_DISTANCE = 4.0
"""How far a record may lie, as the Euclidean distance between the log2 of the sizes."""

# How far the nearest record may lie if they do not surround the sizes. Further out, a borrowed
# config tends to lose to a good default: see benchmarks/multishape.py.
_REACH_OF_FEW, _REACH_OF_MANY = 2.0, 3.0
_MANY = 4

Key = TypeVar("Key", bound=Hashable)


def rank(
    sizes: Sequence[int], nearby: Iterable[tuple[Sequence[int], Mapping[Key, float | None]]]
) -> list[Key]:
    """The configs that ran on a nearby shape, the most promising for `sizes` first. There are none
    if the records do not reach that far.

    `nearby` holds each record's sizes, and its time for each config (None is a failure). A
    config scores the fraction of each record's best speed that it reached, averaged with more
    weight on similar shapes. Where it was not tried, it counts as that record's typical config,
    so one good result far away does not outweigh several close by. Ties keep the given order.
    """
    records = [(theirs, times) for theirs, times in nearby if any(times.values())]
    return by_promise(sizes, records) if reaches(sizes, [theirs for theirs, _ in records]) else []


def reaches(sizes: Sequence[int], records: Sequence[Sequence[int]]) -> bool:
    """Whether records of these sizes, all within `MAX_DISTANCE`, are close enough to use."""
    if not records:
        return False
    if all(
        min(theirs) <= size <= max(theirs) for size, *theirs in zip(sizes, *records, strict=True)
    ):
        return True
    nearest = min(math.dist(scales(sizes), scales(theirs)) for theirs in records)
    return nearest <= (_REACH_OF_MANY if len(records) >= _MANY else _REACH_OF_FEW) + 1e-9


def by_promise(
    sizes: Sequence[int], records: Iterable[tuple[Sequence[int], Mapping[Key, float | None]]]
) -> list[Key]:
    """As `rank`, however far away the records are. Something has to have run on each."""
    asked = _position(sizes)
    leads: dict[Key, float] = {}
    ran: set[Key] = set()
    for their_sizes, times in records:
        speeds = {key: 1 / time for key, time in times.items() if time}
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
    return scales(sizes) + alignments(sizes)
