"""Fields whose text is a list or a range, as in `m=1,16` and `m=16..256:16`."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from tiletune import bounds
from tiletune.errors import InputError
from tiletune.formats.ranges import parse_range
from tiletune.formats.request import RangePoint, Request
from tiletune.kernels.base import Kernel
from tiletune.kernels.fields import Field

_RANGE = re.compile(r"(?<![^x])[^x]*\.\.[^x]*", re.IGNORECASE)


def swept_requests(
    kernel: Kernel, pairs: Mapping[str, str], fixed: Mapping[str, str] | None = None
) -> Iterator[Request]:
    """Every combination of the pairs' values. Those in `fixed` are never lists or ranges."""
    swept = {name: swept_values(kernel.field(name), text) for name, text in pairs.items()}
    ranged = [name for name, text in pairs.items() if kernel.field(name).is_size and ".." in text]
    sizes = _common_range(swept, ranged)
    check_count(math.prod(map(len, swept.values())) * max(len(sizes), 1))
    for values in itertools.product(*swept.values()):
        given = {**(fixed or {}), **dict(zip(swept, values, strict=True))}
        if not sizes:
            yield Request.typed(kernel.workload(given))
        label = " ".join([kernel.name, *(f"{name}={text}" for name, text in given.items())])
        for one in sizes:
            bound = {name: _RANGE.sub(str(one), given[name]) for name in ranged}
            point = RangePoint(label, kernel.field(ranged[0]).name, one)
            yield Request.typed(kernel.workload(given | bound))._replace(point=point)


def swept_values(field: Field, text: str) -> list[str]:
    if not field.sweeps:
        return [text]
    values = [value.strip() for value in text.split(",")]
    if field.is_size and any(re.fullmatch(r"0\d\d", value) for value in values[1:]):
        raise InputError(
            f"{field.name}={text} looks like a number with a thousands separator. "
            "A comma separates the values of a sweep"
        )
    return values


def _common_range(swept: Mapping[str, list[str]], ranged: Sequence[str]) -> list[int]:
    """Shapes may share one range, as in `x=1..64x512 y=1..64x512`."""
    found = {
        text for name in ranged for value in swept[name] for text in _RANGE.findall(value) or [""]
    }
    if len(found) > 1:
        raise InputError(f"{', '.join(ranged)}: a workload takes one range, and no list beside it")
    return parse_range(found.pop()) if found else []


def check_count(count: int) -> None:
    if count > bounds.SWEEP:
        raise InputError(f"{count} workloads are over the limit of {bounds.SWEEP} in one command")
