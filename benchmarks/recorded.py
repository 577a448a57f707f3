"""Recorded GPU tuning spaces, and the replay of a strategy on them, for the search benchmarks."""

import argparse
import gzip
import os
import sys
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # overhead is defined on one thread

import numpy as np

from tiletune.tuner import strategies

DATA = Path(__file__).resolve().parents[2] / "shared" / "spaces"


class Recorded(NamedTuple):
    name: str
    configs: dict
    times: np.ndarray
    """Infinite for a failure."""


def load(path):
    with gzip.open(path, "rt") as file:
        *names, _ = file.readline().strip().split(",")
        *columns, times = np.genfromtxt(file, delimiter=",", filling_values=np.inf).T
    configs = {name: column.astype(np.int64) for name, column in zip(names, columns, strict=True)}
    return Recorded(path.name.removesuffix(".csv.gz"), configs, times)


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--spaces", default="*", help="a pattern, such as 'gemm*'")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of .csv.gz spaces")
    return parser


def spaces(arguments):
    paths = sorted(arguments.data.glob(f"{arguments.spaces}.csv.gz"))
    if not paths:
        sys.exit(f"There are no recorded spaces {arguments.spaces}.csv.gz in {arguments.data}.")
    return [load(path) for path in paths]


def replay(strategy_name, space, trials, seed, **hints):
    """The rows that one of our strategies tries, in order."""
    strategy = strategies.create(strategy_name, space.configs, seed, strategies.Hints(**hints))
    rows = []
    while len(rows) < trials and (row := strategy.propose()) is not None:
        rows.append(row)
        strategy.observe(row, float(space.times[row]) if space.times[row] < np.inf else None)
    return rows


def fractions(space, rows, budgets, seen=None):
    """At each budget, the optimum over the recorded time of the config that looked fastest."""
    seen = space.times if seen is None else seen
    winners = [min(rows[:budget], key=seen.__getitem__) for budget in budgets]
    return space.times.min() / space.times[winners]


def print_row(*cells):
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|")
    sys.stdout.flush()


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")
