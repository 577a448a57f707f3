"""A stand-in for `triton.autotune`. docs/triton.md describes it."""

from tiletune.triton.autotuner import autotune
from tiletune.triton.later import tune_misses

__all__ = ["autotune", "tune_misses"]
