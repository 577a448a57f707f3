"""Matmul on the host CPU."""

from tiletune.kernels.matmul.cpu.space import CpuMatmul as SPACE

__all__ = ["SPACE"]
