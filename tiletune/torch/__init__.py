"""PyTorch's linear layers on tiletune's CPU kernels. docs/cpu.md describes it."""

from tiletune.torch.accelerating import accelerate
from tiletune.torch.report import Report

__all__ = ["Report", "accelerate"]
