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
SIZE_COLUMNS = ("m", "n", "k", "batch", "heads", "seq_len", "head_dim")


class Recorded(NamedTuple):
    name: str
    configs: dict
    times: np.ndarray
    """Infinite for a failure."""


class Table(NamedTuple):
    """The same configs on many shapes."""

    name: str
    configs: dict
    sizes: np.ndarray
    """A row per shape."""
    times: np.ndarray
    """Shape by config."""


def load(path):
    with gzip.open(path, "rt") as file:
        *names, _ = file.readline().strip().split(",")
        *columns, times = np.genfromtxt(file, delimiter=",", filling_values=np.inf).T
    configs = {name: column.astype(np.int64) for name, column in zip(names, columns, strict=True)}
    return Recorded(path.name.removesuffix(".csv.gz"), configs, times)


def load_table(path):
    name, columns, times = load(path)
    shapes = np.transpose([columns.pop(key) for key in list(columns) if key in SIZE_COLUMNS])
    sizes, shape_of = np.unique(shapes, axis=0, return_inverse=True)
    values, config_of = np.unique(np.transpose([*columns.values()]), axis=0, return_inverse=True)
    table = np.full((len(sizes), len(values)), np.inf)
    table[shape_of.ravel(), config_of.ravel()] = times
    return Table(name, dict(zip(columns, values.T, strict=True)), sizes, table)


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--spaces", default="*", help="a pattern, such as 'gemm*'")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of .csv.gz spaces")
    return parser


def spaces(arguments):
    return [load(path) for path in _paths(arguments.data, arguments.spaces)]


def tables(arguments):
    return [load_table(path) for path in _paths(arguments.data / "multishape", arguments.spaces)]


def _paths(folder, pattern):
    paths = sorted(folder.glob(f"{pattern}.csv.gz"))
    if not paths:
        sys.exit(f"There are no recorded spaces {pattern}.csv.gz in {folder}.")
    return paths


def result(time):
    """A recorded time as a strategy is told it."""
    return float(time) if time < np.inf else None


def replay(strategy_name, space, trials, seed, in_flight=1, **hints):
    """The rows that one of our strategies tries, in order. A result comes back only when
    `in_flight` proposals are out."""
    strategy = strategies.create(strategy_name, space.configs, seed, strategies.Hints(**hints))
    rows = []
    while len(rows) < trials and (row := strategy.propose()) is not None:
        rows.append(row)
        if len(rows) >= in_flight:
            oldest = rows[-in_flight]
            strategy.observe(oldest, result(space.times[oldest]))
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
