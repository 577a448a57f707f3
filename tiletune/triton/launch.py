"""One call of a tuned kernel, with the configs that it may use."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tiletune import kernels
from tiletune.kernels.configs import Config, key_of
from tiletune.kernels.space import Space, Timer
from tiletune.kernels.triton.kernel import TritonKernel
from tiletune.triton import identity
from tiletune.triton.configs import stored_form


def kernel_name(tuner: Any) -> str:
    return f"{kernels.TRITON}{tuner.base_fn.__name__.lower()}"


def space_for(
    tuner: Any, fields: Mapping[str, object], configs: Sequence[Config], timer: Timer | None = None
) -> Space:
    kernel = TritonKernel(kernel_name(tuner), configs, timer, is_whole=True)
    return Space.of(kernel.workload(fields), identity.device_of(tuner, kernel))


class Launch:
    def __init__(
        self, tuner: Any, args: Sequence[Any], kwargs: dict[str, Any], configs: Sequence[Any]
    ) -> None:
        """`kwargs` hold the grid too, and `configs` are Triton's, after pruning."""
        self.tuner, self.args, self.kwargs, self.configs = tuner, args, kwargs, list(configs)
        self.arguments = dict(zip(tuner.arg_names, args, strict=False)) | {
            name: value for name, value in kwargs.items() if name not in ("grid", "warmup")
        }
        self.stored = [stored_form(config.all_kwargs()) for config in configs]
        self._by_key = dict(reversed(list(zip(map(key_of, self.stored), configs, strict=True))))
        self.grids: Mapping[Any, tuple[int, ...]] = {}
        """By config, for a launch that was made up from a log."""

    @cached_property
    def fields(self) -> dict[str, object]:
        return identity.fields_of(self.tuner, self.arguments)

    def space(self, timer: Timer | None = None, first: Any = None) -> Space:
        """`first` becomes its default."""
        ahead = [stored_form(first.all_kwargs())] if first else []
        return space_for(self.tuner, self.fields, [*ahead, *self.stored], timer)

    def kwargs_for(self, config: Any) -> dict[str, Any]:
        return self.kwargs | {"grid": self.grids[config]} if self.grids else self.kwargs

    def config_for(self, stored: Config) -> Any:
        """The user's own object, which may have a hook."""
        return self._by_key[key_of({n: v for n, v in stored.items() if v is not None})]
