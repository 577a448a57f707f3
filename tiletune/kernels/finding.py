"""Finding a kernel by what a user typed: its name, or its file."""

from collections.abc import Mapping
from pathlib import Path

from tiletune.kernels import by_name
from tiletune.kernels.base import Kernel


def find_kernel(name_or_file: str, own: Mapping[str, Kernel]) -> Kernel:
    if name_or_file.lower().endswith(".toml"):
        from tiletune.kernels.own.declaration import load_kernel

        return load_kernel(Path(name_or_file))
    return by_name(name_or_file, own)
