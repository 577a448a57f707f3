"""What a warm launch costs in Python, through `triton.autotune` and through ours.

Needs PyTorch and Triton. A stand-in driver takes the launch, so no device time is in it.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import triton

from tests.triton import kernels
from tests.triton.stand_in import Driver
from tiletune.triton import autotune

ROUNDS, CALLS = 41, 2000


def launches(decorator):
    """By position and by keyword, with a key of one argument and of three."""
    x, square = torch.ones(4096), torch.ones(64, 64, dtype=torch.float16)
    tiles = [triton.Config({"BM": rows, "BN": 32, "BK": 32}) for rows in (32, 64)]
    double = decorator(kernels.blocks(64, 128), ["n"])(triton.jit(kernels.double))
    matmul = decorator(tiles, ["M", "N", "K"])(triton.jit(kernels.matmul))
    grid = kernels.grid_for(4096)
    return {
        "3 arguments": lambda: double[grid](x, x, 4096),
        "6 arguments": lambda: matmul[1, 1](square, square, square, 64, 64, 64),
        "6 keywords": lambda: matmul[1, 1](a=square, b=square, c=square, M=64, N=64, K=64),
    }


def microseconds(call):
    started = time.thread_time()
    for _ in range(CALLS):
        call()
    return (time.thread_time() - started) / CALLS * 1e6


def main():
    driver = Driver().install()
    driver.launcher_cls = lambda source, metadata: lambda *arguments: None
    driver.do_bench = lambda call, quantiles: 1.0
    stock, ours = launches(triton.autotune), launches(autotune)
    print("| Measured, us | triton.autotune | tiletune | Ratio |\n|---|--:|--:|--:|")
    for name in stock:
        stock[name](), ours[name]()
        rounds = [(microseconds(stock[name]), microseconds(ours[name])) for _ in range(ROUNDS)]
        theirs_us, ours_us = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(new / old for old, new in rounds)
        print(f"| {name} | {theirs_us:.1f} | {ours_us:.1f} | {ratio:.2f} |")
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILETUNE_DB"] = str(Path(folder, "t.db"))
        main()
