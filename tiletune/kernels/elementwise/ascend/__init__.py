"""Elementwise graphs on Ascend vector cores."""

from tiletune.kernels.elementwise.ascend.space import LoopSpace

SPACE = LoopSpace
