"""Settings that come from the environment, read where a command or an API call begins."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tiletune import devices
from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.files import blamed_on
from tiletune.formats.request import Request
from tiletune.kernels.base import Kernel
from tiletune.kernels.fields import flag

Location = str | os.PathLike[str]


def database(given: Location | None) -> str:
    return os.fspath(given or os.environ.get("TILETUNE_DB") or "tiletune.db")


def device(given: Location | None, requests: Iterable[Request] = ()) -> Device:
    """The one given, else the one that descriptions name, else `TILETUNE_DEVICE`."""
    requests = list(requests)
    declared = {name for r in requests if r.workload for name in r.workload.definition.devices}
    if given:
        return devices.find(os.fspath(given), declared)
    named = {
        request.description.arch.lower(): request.source
        for request in requests
        if request.description
        and request.description.arch
        and request.description.process == "aicore"
    }
    if len(named) > 1:
        listed = ", ".join(f"{arch} ({source})" for arch, source in sorted(named.items()))
        raise InputError(f"the descriptions name several chips: {listed}. Choose one with --device")
    for arch, source in named.items():
        with blamed_on(f"{source}: target_info.arch (--device overrides it)"):
            return devices.built_in(arch)
    return devices.find(os.environ.get("TILETUNE_DEVICE") or devices.DEFAULT, declared)


def stored_device(given: str) -> Device:
    """For choosing among records, which may be filed under a name this machine does not know."""
    return devices.find(given, declared=[] if "ascend" in given.lower() else [given.lower()])


def own_kernels(files: Iterable[str] = ()) -> Mapping[str, Kernel]:
    """Users' kernels that can be named without their file: these, and `TILETUNE_KERNELS`."""
    paths = [*filter(None, os.environ.get("TILETUNE_KERNELS", "").split(os.pathsep)), *files]
    if not paths:
        return {}
    from tiletune.kernels.own import load_kernel

    return {kernel.name: kernel for kernel in map(load_kernel, map(Path, paths))}


def token(variable: str) -> str:
    """Empty if it is not set."""
    value = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", value):
        raise InputError(f"{variable} may hold only printable ASCII, without spaces")
    return value


def logs_misses() -> bool:
    with blamed_on("TILETUNE_LOG_MISSES"):
        return flag(os.environ.get("TILETUNE_LOG_MISSES") or False)
