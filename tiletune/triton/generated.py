"""The tiles that Triton-Ascend makes up for a launch, under `enable_ascend_autotune`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any


class _Generated(Exception):
    pass


def configs(
    fn: Any, options: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any]:
    """Its tuner makes them inside `run`, so that is stopped just before it would time them."""
    from triton.runtime.autotiling_tuner import AutoTilingTuner

    def stop(_: object) -> None:
        raise _Generated

    tiler = AutoTilingTuner(fn, fn.arg_names, **options)
    tiler.prune_configs = stop
    with suppress(_Generated):
        tiler.run(*args, **kwargs)
    return list(tiler.configs)
