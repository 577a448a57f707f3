"""A workload's sizes, and how far apart two workloads lie."""

import json
import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from tiletune.repository.records import Subject

_OTHER_VALUE = 2.0  # doublings that another device, or another value of any other field, counts as
_ALIGNMENT = 16  # compilers vectorise and drop tail checks for sizes that divide by this


def parted(subject: Subject, size_fields: Sequence[str]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Its sizes, and all else, which it shares with its family.

    The kernel's first size comes last, so that records which differ only in it sort together.
    """
    family = json.loads(subject.workload)
    values = [family.pop(name) for name in size_fields]
    shapes = {n: v for n, v in zip(size_fields, values, strict=True) if isinstance(v, list)}
    # Shapes count as the one shape they broadcast to; their axes of size 1 belong to the family.
    family |= {name: [min(size, 2) for size in shape] for name, shape in shapes.items()}
    broadcast = map(max, zip_longest(*map(reversed, shapes.values()), fillvalue=1))
    return (*broadcast, *(value for value in reversed(values) if isinstance(value, int))), family


def sizes_of(subject: Subject, size_fields: Sequence[str]) -> tuple[int, ...]:
    return parted(subject, size_fields)[0]


def scales(sizes: Sequence[int]) -> list[float]:
    return [math.log2(max(size, 1)) for size in sizes]


def alignments(sizes: Sequence[int]) -> list[float]:
    """How many times each size can be halved, as far as that matters to a kernel."""
    return [math.log2(math.gcd(size, _ALIGNMENT)) for size in sizes]


def distance(a: Sequence[int], b: Sequence[int]) -> float:
    """Euclidean, in doublings."""
    return math.dist(map(math.log2, a), map(math.log2, b))


def nearest(ours: Subject, others: Iterable[Subject], size_fields: Sequence[str]) -> list[Subject]:
    """The nearest first, in doublings, also between families."""
    fields = ours.fields

    def remoteness(theirs: Subject) -> float:
        total, stored = _OTHER_VALUE * (ours.device != theirs.device), theirs.fields
        for name, value in fields.items():
            other = stored.get(name)
            if name in size_fields and type(value) is type(other) is int and other > 0:
                total += abs(math.log2(value / other))
            elif value != other:
                total += _OTHER_VALUE
        return total

    return sorted(others, key=remoteness)
