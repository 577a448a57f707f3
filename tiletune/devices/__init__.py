"""Finding a device by name or file."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.ascend.files import built_in, built_in_names, read_chip
from tiletune.devices.base import Device, NamedDevice
from tiletune.errors import InputError

__all__ = ["DEFAULT", "built_in", "built_in_names", "find", "named", "siblings"]

DEFAULT = "ascend910b2"


def find(name: str, declared: Collection[str] = ()) -> Device:
    """A built-in chip, `cpu` or any CPU's name, a device file, or a name that a kernel declares."""
    word = name.strip().lower()
    if word.endswith(".toml"):
        return read_chip(Path(name))
    if word.endswith(".ini"):
        from tiletune.devices.ascend.platform import read_platform

        return read_platform(Path(name))
    if word == "cpu":
        from tiletune.devices.cpu import host

        return host()
    if cpu := _cpu(word):
        return cpu
    try:
        return built_in(word)
    except InputError:
        if word in declared:
            return NamedDevice(word)
        raise


def named(name: str) -> Device:
    """The device that stored records are filed under, as far as this machine knows it."""
    if name in built_in_names():
        return built_in(name)
    return _cpu(name) or NamedDevice(name)


def _cpu(name: str) -> Device | None:
    if not name.endswith("t"):  # spares a lookup for a chip the import
        return None
    from tiletune.devices.cpu import from_name

    return from_name(name)


@lru_cache(maxsize=64)
def siblings(device: Device) -> tuple[str, ...]:
    """The built-in chips that differ from this one in name alone."""
    if not isinstance(device, AscendChip):
        return ()
    others = (name for name in built_in_names() if name != device.name)
    return tuple(name for name in others if replace(device, name=name) == built_in(name))
