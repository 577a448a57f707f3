"""Time to load a kernel file and build its constrained space, against a plain Python loop."""

import itertools
import tempfile
import time
from pathlib import Path

from tiletune.devices.base import NamedDevice
from tiletune.kernels.configs import count
from tiletune.kernels.own.declaration import load_kernel
from tiletune.kernels.space import Space

KERNEL = """
name = "gemm"
[fields]
n = "size"
[parameters]
bm = { from = 16, to = 320, step = 16 }
bn = { from = 16, to = 320, step = 16 }
bk = { from = 8, to = 200, step = 8 }
tm = [1, 2, 4, 8, 16]
tn = [1, 2, 4, 8, 16]
stages = [2, 3]
layout = ["row", "col"]
[derived]
threads = "(bm // tm) * (bn // tn)"
shared = "2 * stages * bk * (bm + bn + (8 if layout == 'col' else 0))"
[constraints]
threads = "32 <= threads <= 1024"
warps = "threads % 32 == 0"
shared = "shared <= 98304"
loads = "(shared // 2) % threads == 0 or tm * tn >= 64"
depth = "ceil_div(n, bk) >= stages"
"""


def by_loop(n):
    tiles, threads_tiles = range(16, 321, 16), [1, 2, 4, 8, 16]
    axes = tiles, tiles, range(8, 201, 8), threads_tiles, threads_tiles, [2, 3], ["row", "col"]
    legal = 0
    for bm, bn, bk, tm, tn, stages, layout in itertools.product(*axes):
        threads = (bm // tm) * (bn // tn)
        shared = 2 * stages * bk * (bm + bn + (8 if layout == "col" else 0))
        legal += (
            32 <= threads <= 1024
            and threads % 32 == 0
            and shared <= 98304
            and ((shared // 2) % threads == 0 or tm * tn >= 64)
            and -(-n // bk) >= stages
        )
    return legal


def by_tiletune(n):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.toml")
        path.write_text(KERNEL)
        kernel = load_kernel(path)
    space = Space.of(kernel.workload({"n": n}), NamedDevice("any"))
    space.default()
    return count(space.configs())


def main():
    counts = set()
    for name, build in (("tiletune", by_tiletune), ("Python loop", by_loop)):
        start = time.process_time()
        legal = build(256)
        seconds = time.process_time() - start
        print(f"{name}: {legal} legal of 1,000,000 combinations in {seconds:.3f} s of CPU time")
        counts.add(legal)
    if len(counts) > 1:
        raise SystemExit("the counts differ")


if __name__ == "__main__":
    main()
