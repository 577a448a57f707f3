"""Matmul on the CPU for a model's layers: any type, and weights in panels that suit any rows."""

from tiletune.kernels.matmul.cpu.panels.space import PanelMatmul as SPACE

__all__ = ["SPACE"]
