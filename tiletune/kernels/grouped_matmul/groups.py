"""How many rows each group has."""

import math
from functools import lru_cache

import numpy as np

from tiletune.kernels.base import Workload


def rows_per_group(workload: Workload) -> tuple[int, ...]:
    given: tuple[int, ...] | None = (
        workload["rows_per_group"] if "rows_per_group" in workload.fields else None
    )
    return given or typical(workload["m"], workload["groups"])


@lru_cache(maxsize=256)
def typical(rows: int, groups: int) -> tuple[int, ...]:
    """The sizes to expect when each row picks a group at random: evenly spaced quantiles of the
    binomial distribution, largest first. They add up to `rows`."""
    if groups == 1:
        return (rows,)
    mean = rows / groups
    reach = 6 * math.sqrt(mean) + 6
    sizes = np.arange(max(int(mean - reach), 0), min(int(mean + reach), rows) + 1)
    ratios = (rows - sizes[:-1]) / ((sizes[:-1] + 1.0) * (groups - 1))
    at_most = np.cumsum(np.exp(np.concatenate([[0.0], np.cumsum(np.log(ratios))])))
    found = sizes[np.searchsorted(at_most, (np.arange(groups, 0, -1) - 0.5) / groups * at_most[-1])]
    # Rounding leaves a few rows over or short, which the largest groups make up.
    each, some = divmod(abs(rows - int(found.sum())), groups)
    found += np.sign(rows - found.sum()) * (each + (np.arange(groups) < some))
    return tuple(sorted(found.tolist(), reverse=True))
