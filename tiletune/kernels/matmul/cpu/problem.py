"""The sizes, layouts and parameters that decide a CPU matmul's code."""

from typing import Any, NamedTuple

from tiletune.devices.cpu import CpuDevice
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Columns, Config

FLOAT_BYTES = 4
PARAMETERS = (
    *("m0", "k0", "n0", "mr", "nr"),
    *("packA", "packB", "prefetch", "swizzlCount", "swizzlDirect"),
)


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
        m, n = workload["m"], workload["n"]
        trans_a, trans_b = workload["trans_a"] and m > 1, workload["trans_b"] or n == 1
        return cls(workload["batch"], m, workload["k"], n, trans_a, trans_b)

    def uses_dot_products(self, c: Config | Columns) -> Any:
        return (c["packB"] == 0) & self.trans_b

    def uses_sweeps(self, c: Config | Columns, device: CpuDevice) -> Any:
        """Nothing is packed, and all that a pass needs of A fits in the registers."""
        fits = c["mr"] * (c["k0"] + 1) < device.registers
        return (c["packA"] == 0) & (c["packB"] == 0) & (not self.trans_b) & fits
