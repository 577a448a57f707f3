"""Lookups, measured: warm against a thousand and a million records, for an unseen shape, and cold.

usage: python benchmarks/lookup.py [RECORDS]
"""

import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tiletune
from tiletune import devices
from tiletune.repository.records import Contents
from tiletune.repository.spaces import Spaces
from tiletune.repository.sqlite.store import Store
from tiletune.tuner.predicting import predict_best
from tiletune.tuner.settings import Settings

ROUNDS = 7
WIDTHS = [256 * step for step in range(4, 36)]


def matmul(m, k, n):
    return tiletune.workload("matmul", m=m, k=k, n=n)


def fill(path, count):
    """One family, so that the neighbour index has all the records to choose from."""
    model = predict_best(matmul(512, 4096, 4096), devices.find("910b2"), Settings())
    sizes = list(itertools.islice(itertools.product(range(2, 10**6, 2), WIDTHS, WIDTHS), count))
    writer = Store(path).writer()
    for start in range(0, count, 100_000):
        subjects = (
            model.subject._replace(workload=matmul(*one).key)
            for one in sizes[start : start + 100_000]
        )
        writer.offer(Contents([model._replace(subject=one) for one in subjects]), Spaces({}))
    return sizes


def mean_us(call, works):
    start = time.perf_counter()
    for work in works:
        call(work)
    return (time.perf_counter() - start) / len(works) * 1e6


def wall_ms(*command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return (time.perf_counter() - start) * 1e3


def main(folder, most):
    rng = random.Random(0)
    cases = {}
    for count in (1000, most):
        sizes = fill(db := folder / f"{count}.db", count)
        stored = [matmul(*one) for one in rng.choices(sizes, k=2000)]
        unseen = [matmul(m + 1, k + 8, n) for m, k, n in rng.choices(sizes, k=200)]
        assert tiletune.lookup(stored[0], db=db).match == "exact"
        cases["tiletune.lookup", count] = (
            lambda work, db=str(db): tiletune.lookup(work, db=db),
            stored,
        )
        cases["Repository.lookup", count] = (tiletune.Repository(db).lookup, stored)
        cases["unseen shape", count] = (tiletune.Repository(db).lookup, unseen)
    rounds = [{name: mean_us(*case) for name, case in cases.items()} for _ in range(ROUNDS)]
    print(f"| Measured, µs | 1,000 records | {most:,} records | Ratio |\n|---|--:|--:|--:|")
    for name in dict.fromkeys(name for name, _ in cases):
        few, many = (
            statistics.median(one[name, count] for one in rounds) for count in (1000, most)
        )
        print(f"| {name} | {few:.0f} | {many:.0f} | {many / few:.2f} |")

    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", Path(tiletune.__file__).parent], check=True
    )
    query = ["-m", "tiletune", "query", "matmul", "k=1024", "n=1024", "--db", str(db)]
    commands = [["-c", "import numpy, typer"], [*query, "m=2"], [*query, "m=3"]]
    runs = [[wall_ms(*command) for command in commands] for _ in range(21)]
    floor, hit, miss = map(statistics.median, zip(*runs, strict=True))
    print(
        f"\nMeasured, cold: import numpy, typer {floor:.0f} ms; "
        f"query {hit:.0f} ms ({hit / floor:.2f}x);"
    )
    print(f"query of an unseen shape {miss:.0f} ms ({miss / floor:.2f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
