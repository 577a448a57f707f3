"""Timing of kernels that hand work between cube and vector cores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MixedTiming:
    """The defaults describe Atlas A2. A device file overrides them in its `[mixed]` table."""

    launch_us: float = 2.0
