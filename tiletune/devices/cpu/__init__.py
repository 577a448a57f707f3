"""The CPU this process runs on: its description, its C compiler, and trials on it."""

from tiletune.devices.cpu.description import CpuDevice, host

__all__ = ["CpuDevice", "host"]
