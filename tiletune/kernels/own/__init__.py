"""Users' own kernels, declared in TOML."""

from tiletune.kernels.own.declaration import load_kernel
from tiletune.kernels.own.kernel import OwnKernel

__all__ = ["OwnKernel", "load_kernel"]
