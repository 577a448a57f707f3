"""Elementwise graphs on the host CPU."""

from tiletune.kernels.elementwise.cpu.space import ElementwiseSpace

SPACE = ElementwiseSpace
