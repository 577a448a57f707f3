"""Timing of vector cores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VectorTiming:
    """The defaults describe Atlas A2. A device file overrides them in its `[vector]` table."""

    launch_us: float = 2.0
