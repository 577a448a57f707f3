"""Build a tuned matmul for this CPU, check it, and time it against NumPy."""

import time
import timeit

import numpy as np

import tiletune

work = tiletune.workload("matmul", m=96, k=768, n=3072, dtype="float32")
matmul = tiletune.build(work, device="cpu", tune_on_miss=True)

rng = np.random.default_rng(0)
a, b = rng.random((96, 768), np.float32), rng.random((768, 3072), np.float32)
c = matmul(a, b)
np.testing.assert_allclose(c, a @ b, rtol=1e-4)


def best_us(call):
    time.sleep(0.3)  # until the other library's threads have stopped spinning
    return min(timeit.repeat(call, number=10, repeat=20)) / 10 * 1e6


ours_us, numpy_us = best_us(lambda: matmul(a, b, out=c)), best_us(lambda: np.matmul(a, b, out=c))
print(f"Measured: tiletune {ours_us:.0f} us, NumPy {numpy_us:.0f} us")
print(f"Measured speed-up over NumPy: {numpy_us / ours_us:.2f}x")
