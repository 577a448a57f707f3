"""After tuning powers of two, how near random sizes in between come to their own optimum.

Times are predicted, but for the lookup's own. usage: python benchmarks/unseen_shapes.py
"""

import itertools
import random
import statistics
import tempfile
import time
from pathlib import Path

import tiletune
from tiletune import devices
from tiletune.kernels.space import Space
from tiletune.tuner.predicting import optimum

SAMPLES = 150
CHIP = devices.find("ascend910b2")
# Name -> how to make a workload, and the least and greatest power of two of each size.
FAMILIES = {
    "matmul, m": (
        lambda m: tiletune.workload("matmul", m=m, k=4096, n=11008, trans_b=True),
        [(0, 12)],
    ),
    "matmul, m, k and n": (
        lambda m, k, n: tiletune.workload("matmul", m=m, k=k, n=n),
        [(4, 12), (9, 13), (9, 13)],
    ),
    "paged_attention, tokens and context": (
        lambda tokens, context: tiletune.workload(
            "paged_attention",
            num_tokens=tokens,
            context=context,
            num_heads=32,
            kv_heads=8,
            head_size=128,
        ),
        [(0, 8), (7, 13)],
    ),
    "reshape_and_cache, tokens": (
        lambda tokens: tiletune.workload(
            "reshape_and_cache", num_tokens=tokens, num_heads=8, head_size=128
        ),
        [(0, 13)],
    ),
    "elementwise, rows and columns": (
        lambda rows, columns: tiletune.workload(
            "elementwise", expr="gelu(x+b)*y", x=(rows, columns), y=(rows, columns), b=columns
        ),
        [(2, 13), (8, 13)],
    ),
}


def score(db, make, powers, rng):
    for sizes in itertools.product(*([2**p for p in range(low, high + 1)] for low, high in powers)):
        tiletune.tune(make(*sizes), db=db)
    fractions, defaults, lookups_ms = [], [], []
    for _ in range(SAMPLES):
        work = make(*(round(2 ** rng.uniform(*span)) for span in powers))
        start = time.perf_counter()
        answer = tiletune.lookup(work, db=db)
        lookups_ms.append((time.perf_counter() - start) * 1e3)
        space = Space.of(work, CHIP)
        best_us = space.model.predict_one(optimum(space))
        assert answer.time_us <= answer.default_time_us
        fractions.append(best_us / answer.time_us)
        defaults.append(best_us / answer.default_time_us)
    return (
        statistics.mean(fractions),
        min(fractions),
        statistics.mean(defaults),
        statistics.median(lookups_ms),
    )


if __name__ == "__main__":
    print("| Sizes that vary | Mean of optimum | Worst | Default's mean | Lookup, ms (measured) |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, family in FAMILIES.items():
            mean, worst, default, ms = score(Path(scratch) / "t.db", *family, random.Random(0))
            print(f"| {name} | {mean:.3f} | {worst:.3f} | {default:.3f} | {ms:.2f} |", flush=True)
