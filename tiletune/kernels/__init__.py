"""The registry of built-in kernels."""

from functools import cache
from importlib import import_module

from tiletune.errors import unknown
from tiletune.kernels.base import Kernel

NAMES = ("matmul", "paged_attention", "reshape_and_cache", "elementwise")
"""Each is a folder here whose `kernel` module defines `KERNEL`."""


@cache
def built_in(name: str) -> Kernel:
    folder = name.strip().lower().replace("-", "_")
    if folder not in NAMES:
        raise unknown("kernel", name, NAMES)
    kernel: Kernel = import_module(f"{__name__}.{folder}.kernel").KERNEL
    return kernel
