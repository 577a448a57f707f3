"""The decorator, and the subclass of Triton's autotuner that it makes."""

import inspect
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import compress, repeat
from typing import Annotated, Any

import torch
import triton
from triton.runtime import autotuner as stock

from tiletune import typed
from tiletune.errors import unknown
from tiletune.repository.answer import Answer
from tiletune.triton import choosing, generated, identity, misses, tracing
from tiletune.triton.configs import combinations, meeting, stored_form
from tiletune.triton.launch import Launch
from tiletune.triton.shared import shared
from tiletune.triton.tensors import Tolerance
from tiletune.triton.trials import Trials, is_unfit
from tiletune.tuner.settings import Settings

CHOOSING = threading.RLock()
"""Two timings at once would spoil each other, and Triton keeps a call's arguments in `nargs`."""

_STOCK_SIGNATURE = inspect.signature(stock.autotune)
_IS_ASCEND = "hints" in _STOCK_SIGNATURE.parameters
_Share = Annotated[
    Any, typed.Rule("a number from 0 to inf", lambda v: isinstance(v, int | float) and v >= 0)
]


def autotune(
    *args: Any,
    constraints: str | Sequence[str] | Mapping[str, str] = (),
    tolerance: Tolerance = None,
    trials: int | None = None,
    time_limit_s: float | None = None,
    build_jobs: int | None = None,
    **kwargs: Any,
) -> Callable[[Any], "Autotuner"]:
    """Takes what the installed `triton.autotune` takes. `configs` may also map names to lists."""
    options = dict(_STOCK_SIGNATURE.bind(*args, **kwargs).arguments)
    settings = Settings(trials=trials, time_limit_s=time_limit_s, build_jobs=build_jobs)
    texts = constraints.values() if isinstance(constraints, Mapping) else constraints
    conditions = [texts] if isinstance(texts, str) else list(texts)
    return lambda fn: Autotuner(fn, dict(options), conditions, tolerance, settings)


class Autotuner(stock.Autotuner):
    configs: list[Any]
    nargs: Any
    early_config_prune: Any
    configs_top_k: float

    def __init__(
        self,
        fn: Any,
        options: dict[str, Any],
        constraints: Sequence[str],
        tolerance: Tolerance,
        settings: Settings,
    ) -> None:
        self.constraints, self.settings = constraints, settings
        self.tolerance = _checked(tolerance, fn.arg_names)
        self.has_value_lists = isinstance(options["configs"], Mapping)
        if self.has_value_lists:
            options["configs"] = combinations(options["configs"])
        self.can_time = not identity.is_interpreted(fn) or options.get("do_bench") is not None
        if not self.can_time:
            options["do_bench"] = print  # Never called; without one, Triton-Ascend wants a driver.
        self._generates = (options.pop("hints", None) or {}).get("enable_ascend_autotune")
        self._options = {"reset_to_zero": None, "restore_value": None, **options}
        super().__init__(fn, fn.arg_names, **self._options)
        positions = {name: position for position, name in enumerate(self.arg_names)}
        self._key_places = [(positions[name], name) for name in self.keys if name in positions]
        self._keys: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._borrowed: dict[tuple[Any, ...], Any] = {}
        # torch.compile never calls `run`. It prunes with these two attributes, and takes the rest.
        self._pruning = self.early_config_prune, self.configs_top_k
        self.early_config_prune = tracing.pruner(self, self.early_config_prune)
        self.configs_top_k = 1

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1 and not self._generates:
            return self._launch(self.configs[0], args, kwargs)
        # It tells apart at least what Triton's key does, and is quicker to make.
        quick = (
            *[args[at] if at < len(args) else kwargs.get(name) for at, name in self._key_places],
            *map(getattr, (*args, *kwargs.values()), repeat("dtype"), repeat(None)),
            *kwargs,
        )
        config = self.cache.get(self._keys.get(quick))
        if config is not None:
            return self._launch(config, args, kwargs)
        with CHOOSING:
            key = self._keys[quick] = self._key(args, kwargs)
            if key in self.cache:
                return self._launch(self.cache[key], args, kwargs)
            try:
                return self._first_launch(key, args, kwargs)
            finally:
                self.nargs = None

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Any]:
        """The constraints, and then the user's pruning, by the installed Triton's own rules."""
        view, named = copy(self), self.nargs | kwargs
        view.early_config_prune, view.configs_top_k = self._pruning
        if self.constraints:
            keys = {name: named[name] for name in self.keys if name in named}
            stored = [stored_form(config.all_kwargs()) for config in self.configs]
            view.configs = list(compress(self.configs, meeting(self.constraints, stored, keys)))
        return list(stock.Autotuner.prune_configs(view, kwargs))

    def launch_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Launch:
        """Call it with `CHOOSING` held."""
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        if self._generates:
            self.configs = generated.configs(self.fn, self._options, args, kwargs)
        if not (configs := self.prune_configs(kwargs)):
            raise ValueError(f"pruning left {self.base_fn.__name__} no config")
        return Launch(self, args, kwargs, configs)

    def _launch(self, config: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.best_config, settings = config, config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(self.arg_names, args, strict=False)) | kwargs | settings)
        return self.fn.run(*args, **kwargs, **settings)

    def _key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Triton's, so that `cache` reads as it does there."""
        given = dict(zip(self.arg_names, args, strict=False)) | kwargs
        named = {name: value for name, value in given.items() if name in self.arg_names}
        dtypes = (str(value.dtype) for value in named.values() if hasattr(value, "dtype"))
        return (*(named[name] for name in self.keys if name in named), *dtypes)

    def _first_launch(self, key: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_held_back = bool(kwargs.get("warmup")) or _is_capturing()
        if is_held_back and key in self._borrowed:
            return self._launch(self._borrowed[key], args, kwargs)
        launch = self.launch_of(args, kwargs)
        chosen, is_final = launch.configs[0], True
        if len(launch.configs) > 1:
            answer = self._choose(key, launch, is_held_back)
            chosen = launch.config_for(answer.config)
            is_final = answer.match == "exact" or not is_held_back
        # Triton resets after tuning, and so on each key's first call. A record may not change that.
        if not is_held_back and (len(launch.configs) > 1 or _IS_ASCEND):
            self.pre_hook(self.nargs | kwargs | chosen.all_kwargs(), reset_only=True)
        # What fits depends on alignment too, and a borrowed config has never run at this size.
        errors = []
        for config in [chosen, *(other for other in launch.configs if other is not chosen)]:
            try:
                launched = self._launch(config, args, kwargs)
            except Exception as error:
                if identity.is_interpreted(self) or not is_unfit(error, self):
                    raise
                errors.append(error)
            else:
                (self.cache if is_final else self._borrowed)[key] = config
                return launched
        raise errors[0]

    def _choose(self, key: Any, launch: Launch, is_held_back: bool) -> Answer:
        started_s, trials = time.monotonic(), Trials(launch)
        answer = choosing.looked_up(launch.space(trials))
        if choosing.on_miss() == "tune" and not is_held_back:
            known = answer
            if self.can_time and not shared().read(lambda one: choosing.is_settled(one, known)):
                answer = choosing.tuned(launch, trials, known)
        elif answer.match != "exact" and not launch.kwargs.get("warmup"):
            choosing.missed(answer, lambda: misses.details(launch))
        chosen = launch.config_for(answer.config)
        if trials.timings:
            self.bench_time, self.configs_timings = time.monotonic() - started_s, trials.timings
            if getattr(self, "auto_profile_dir", None) is not None:
                self._profile(*launch.args, config=chosen, **launch.kwargs)
        elif answer.match == "exact" and answer.time_us:
            self.configs_timings = {chosen: [answer.time_us / 1000] * 3}
        else:
            return answer
        self._announce(key, chosen, bool(trials.timings))
        return answer

    def _announce(self, key: Any, chosen: Any, was_timed: bool) -> None:
        knobs = getattr(getattr(triton, "knobs", None), "autotuning", None)
        if listener := getattr(knobs, "listener", None):
            listener(
                fn=identity.innermost(self),
                key=key,
                best_config=chosen,
                configs_timings=self.configs_timings,
                duration=self.bench_time if was_timed else None,
                cache_hit=not was_timed,
            )
        if was_timed and (knobs.print if knobs else os.getenv("TRITON_PRINT_AUTOTUNING") == "1"):
            print(
                f"tiletune timed {len(self.configs_timings)} configs of {self.base_fn.__name__} "
                f"for the key {key} in {self.bench_time:.2f} s, and chose {chosen}"
            )


def _checked(tolerance: Tolerance, names: Sequence[str]) -> Tolerance:
    if not isinstance(tolerance, Mapping):
        return typed.read("tolerance", _Share | None, tolerance)  # type: ignore[no-any-return]
    for name in tolerance.keys() - set(names):
        raise unknown("argument in tolerance", name, names)
    return {n: typed.read(f"tolerance of {n}", _Share, tolerance[n]) for n in sorted(tolerance)}


def _is_capturing() -> bool:
    """Timing synchronises the device, which would ruin the graph."""
    for backend in ("cuda", "npu", "xpu"):
        with suppress(AttributeError, RuntimeError, AssertionError):  # This build lacks it.
            if getattr(torch, backend).is_current_stream_capturing():
                return True
    return False
