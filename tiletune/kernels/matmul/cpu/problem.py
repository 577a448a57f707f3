"""The sizes and layouts that decide a CPU matmul's code."""

from typing import NamedTuple

from tiletune.kernels.base import Workload

FLOAT_BYTES = 4


class Problem(NamedTuple):
    batch: int
    m: int
    k: int
    n: int
    trans_a: bool
    trans_b: bool

    @classmethod
    def of(cls, workload: Workload) -> "Problem":
        """A single row or column lies the same in memory either way, so take the faster one."""
        f = workload
        m, n = f["m"], f["n"]
        return cls(f["batch"], m, f["k"], n, f["trans_a"] and m > 1, f["trans_b"] or n == 1)
