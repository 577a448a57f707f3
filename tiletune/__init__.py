"""A tiling tuner for Ascend and CPU kernels."""

__version__ = "1.0.0"
