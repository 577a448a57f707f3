"""How good is the config chosen for an untuned shape, from measured trials of other shapes?

Five-fold cross-validation over the recorded shapes, as fraction of each shape's own optimum.
"""

import csv
import gzip
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from tiletune.repository.rules import transfer

DATA = Path(__file__).resolve().parents[2] / "shared" / "spaces" / "multishape"
SHAPE_COLUMNS = {"m", "n", "k", "batch", "heads", "seq_len", "head_dim"}
FOLDS = 5
SHUFFLES = 5


def load(path):
    """Shape -> config -> time, or None for a failure."""
    shapes = defaultdict(dict)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            time_ms = row.pop("time_ms")
            shape = tuple(int(row[name]) for name in row if name in SHAPE_COLUMNS)
            config = ",".join(row[name] for name in row if name not in SHAPE_COLUMNS)
            shapes[shape][config] = float(time_ms) if time_ms else None
    return shapes


def fraction(times, config):
    """A miss, which has no config, scores zero."""
    return min(filter(None, times.values())) / times[config] if times.get(config) else 0.0


def cross_validate(shapes, seed):
    """For each shape: our fraction, that of the nearest shape's winner, and our CPU time in us."""
    sizes = list(shapes)
    logs = np.log2(sizes)
    folds = np.random.default_rng(seed).permutation(len(sizes)) % FOLDS
    for asked, position, fold in zip(sizes, logs, folds, strict=True):
        distances = np.where(folds == fold, np.inf, np.linalg.norm(logs - position, axis=1))
        order = np.argsort(distances, kind="stable")[: transfer.NEAREST]
        nearby = [
            (sizes[i], shapes[sizes[i]]) for i in order if distances[i] <= transfer.MAX_DISTANCE
        ]
        start = time.process_time()
        ours = next(iter(transfer.rank(asked, nearby)), None)
        cpu_us = (time.process_time() - start) * 1e6
        nearest = shapes[sizes[order[0]]]
        copied = min(filter(nearest.get, nearest), key=nearest.get)
        yield fraction(shapes[asked], ours), fraction(shapes[asked], copied), cpu_us


def main():
    if not DATA.is_dir():
        sys.exit(f"The recorded shapes are not at {DATA}.")
    with (DATA / "peers.csv").open() as file:
        published = {
            row["space"]: row["fraction"]
            for row in csv.DictReader(file)
            if (row["strategy"], row["tuned_shapes"]) == ("nearest_shape", "all")
        }
    print("| file | tiletune | 5th percentile | nearest shape | as published | us to rank |")
    print("|---|---|---|---|---|---|")
    means = []
    for name in sorted(published):
        shapes = load(DATA / f"{name}.csv.gz")
        results = [result for seed in range(SHUFFLES) for result in cross_validate(shapes, seed)]
        ours, copied, cpu_us = np.transpose(results)
        means.append(ours.mean())
        print(
            f"| {name} | {ours.mean():.3f} | {np.percentile(ours, 5):.3f} | {copied.mean():.3f} "
            f"| {float(published[name]):.3f} | {cpu_us.mean():.0f} |"
        )
    print(f"\nMean fraction of the measured optimum: {np.mean(means):.3f}")


if __name__ == "__main__":
    main()
