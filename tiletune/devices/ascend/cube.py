"""Timing of cube cores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CubeTiming:
    """The defaults describe Atlas A2. A device file overrides them in its `[cube]` table."""

    launch_us: float = 2.0
