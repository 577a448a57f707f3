"""Build a tuned matmul for this CPU, check it, and time it against NumPy."""

import time
import timeit
from statistics import median

import numpy as np

import tiletune

ROUNDS = 15

work = tiletune.workload("matmul", m=96, k=768, n=3072, dtype="float32")
matmul = tiletune.build(work, device="cpu", tune_on_miss=True)

rng = np.random.default_rng(0)
a, b = rng.random((96, 768), np.float32), rng.random((768, 3072), np.float32)
c = matmul(a, b)
np.testing.assert_allclose(c, a @ b, rtol=1e-4)


def best_us(call):
    return min(timeit.repeat(call, number=1, repeat=12)) * 1e6


def one_round():
    """The two take turns, since a machine's speed drifts from one second to the next."""
    time.sleep(0.15)  # until NumPy's threads have stopped spinning
    return best_us(lambda: matmul(a, b, out=c)), best_us(lambda: np.matmul(a, b, out=c))


rounds = [one_round() for _ in range(ROUNDS)]
ours_us, numpy_us = map(median, zip(*rounds, strict=True))
speed_up = median(theirs / ours for ours, theirs in rounds)
print(f"Measured: tiletune {ours_us:.0f} us, NumPy {numpy_us:.0f} us")
print(f"Measured speed-up over NumPy: {speed_up:.2f}x, as the median of {ROUNDS} rounds")
