"""Checking and timing configs on the arguments of one launch."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from typing import Any

import torch
import triton
from triton.compiler import errors as compiling
from triton.runtime import errors as running
from triton.runtime.autotuner import Autotuner

from tiletune.errors import TuningError
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Runner, Timer
from tiletune.triton.identity import is_interpreted
from tiletune.triton.launch import Launch
from tiletune.triton.tensors import Tensors

WRONG = "its output differs from the first config's"

_UNFIT = (
    running.OutOfResources,
    compiling.CompileTimeAssertionFailure,
    getattr(running, "PTXASError", None) or compiling.MLIRCompilationError,
)
_LEAST_US = 1e-3  # A timer may say 0, which a job would take for a failure.


class Ended(BaseException):
    """Carries an error past the job, to which any `Exception` is only the fault of a config."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class InterpretersTime(BaseException):
    """The user's timer reads the clock under the interpreter, so its times may not be stored."""


def is_unfit(error: Exception, tuner: Any) -> bool:
    """Whether an error only rules a config out. As in Triton, any other ends tuning."""
    if is_interpreted(tuner):
        cause = error.__cause__  # Each kernel that it passes through wraps it.
        return isinstance(cause, AssertionError) or (
            isinstance(cause, Exception) and is_unfit(cause, tuner)
        )
    # Lists of values hold combinations that nobody has looked at.
    return isinstance(error, _UNFIT) or (
        tuner.has_value_lists and isinstance(error, compiling.CompilationError)
    )


class Trials(Timer):
    def __init__(self, launch: Launch) -> None:
        self._launch, self._tuner = launch, launch.tuner
        self.timings: dict[Any, Any] = {}
        """As Triton's `configs_timings`."""
        self.wrong: dict[Any, str] = {}
        self.is_stored = True
        self.reference: Any = None
        """The first config that runs."""
        self.prepares = self._can_compile_apart()
        self._is_clock: bool | None = None

    def made_with(self) -> dict[str, str]:
        """The source, Triton's version and the device are part of the subject."""
        return {"tolerance": str(self._tuner.tolerance or "usual")}

    def open(self) -> Tensors:
        """Finds what the outputs have to be. Like a trial, it leaves all tensors as they were."""
        self._tensors = Tensors(self._launch.arguments, self._tuner.tolerance)
        if self.prepares:
            self._device = triton.runtime.driver.active.get_current_device()
        self._find_reference()
        return self._tensors

    def prepare(self, config: Config, timeout_s: float, should_stop: Callable[[], bool]) -> None:
        launch, driver = self._launch, triton.runtime.driver.active
        with suppress(Exception):  # Its trial meets the same error.
            if hasattr(driver, "set_current_device"):  # A new thread is on the first device.
                driver.set_current_device(self._device)
            own = launch.config_for(config)
            settings = launch.kwargs_for(own) | own.all_kwargs() | {"warmup": True}
            self._tuner.fn.run(*launch.args, **settings)

    def runner(self, timeout_s: float) -> AbstractContextManager[Runner]:
        return nullcontext(self._trial)

    def _trial(self, stored: Config) -> float:
        config = self._launch.config_for(stored)
        try:
            is_new = config is not self.reference and config not in self.timings
            failure = self._fault(config) if is_new else None
            time_ms = math.inf if failure else self._time(config)
        except Exception as error:
            if not is_unfit(error, self._tuner):
                raise Ended(error) from None
            failure, time_ms = f"{type(error).__name__}: {error}", math.inf
        if not time_ms < math.inf:
            self.timings[config] = [math.inf] * 3
            raise TuningError(failure or "do_bench gave no finite time")
        return max(time_ms * 1000, _LEAST_US)

    def _fault(self, config: Any) -> str | None:
        if faults := self._look_at(config, self._tensors.faults):
            self.wrong[config] = ", ".join(faults.values())
            return f"{WRONG}, in {self.wrong[config]}"
        return None

    def _time(self, config: Any) -> float:
        tuner, launch = self._tuner, self._launch
        if self._is_clock is None and is_interpreted(tuner):
            tuner = copy(tuner)
            tuner.do_bench = self._watched_bench
        try:
            kwargs = launch.kwargs_for(config)
            self.timings[config] = tuner._bench(*launch.args, config=config, **kwargs)
        finally:
            self._tensors.restore()
        if self._is_clock and self.is_stored:
            raise InterpretersTime
        return _median_ms(self.timings[config])

    def _watched_bench(self, call: Callable[[], None], quantiles: Any) -> Any:
        """A timer may answer from a table or a simulator. It reads the clock if its answer is
        what the calls took, and rises when they are held up."""
        took_ms: list[float] = []

        def watched(pause_s: float = 0) -> None:
            started = time.perf_counter()
            call()
            time.sleep(pause_s)
            took_ms.append((time.perf_counter() - started) * 1000)

        answer = self._tuner.do_bench(watched, quantiles=quantiles)
        time_ms, self._is_clock = _median_ms(answer), False
        if took_ms and time_ms >= 0.8 * min(took_ms):
            pause_s = 3 * max(took_ms) / 1000
            if time_ms <= 3 * max(took_ms):
                held_up = self._tuner.do_bench(lambda: watched(pause_s), quantiles=quantiles)
                self._is_clock = _median_ms(held_up) > time_ms + 500 * pause_s
        return answer

    def _find_reference(self) -> None:
        tensors = self._tensors
        for config in self._launch.configs:
            try:
                self._look_at(config, tensors.expect)
            except Exception as error:
                if not is_unfit(error, self._tuner):
                    raise
            else:
                self.reference = config
                break
        else:
            return
        if not tensors.has_outputs:  # A buffer that is used again may hold the result already.
            tensors.blanked = [place for place in tensors.floats() if self._is_written(place)]
            self._look_at(config, tensors.expect)
        # What the first config cannot repeat itself, as after atomics, says nothing of others.
        tensors.unchecked = set(self._look_at(config, tensors.faults))

    def _is_written(self, place: tuple[str, int]) -> bool:
        self._tensors.blanked = [place]
        return not self._look_at(self.reference, lambda: self._tensors.is_blank(place))

    def _look_at(self, config: Any, look: Callable[[], Any]) -> Any:
        """One launch between the hooks, as a timed one is. `look` comes before `post_hook`, which
        may undo it."""
        tuner, launch = self._tuner, self._launch
        settings = launch.kwargs_for(config) | config.all_kwargs()
        named: Mapping[str, Any] = tuner.nargs | settings
        try:
            self._tensors.blank()
            if config.pre_hook:
                config.pre_hook(named)
            tuner.pre_hook(named)
            try:
                tuner.fn.run(*launch.args, **settings)
                if torch.cuda.is_initialized():  # It may write pinned memory of the host.
                    torch.cuda.synchronize()
                seen = look()
            except Exception as error:
                tuner.post_hook(named, exception=error)
                raise
            tuner.post_hook(named, exception=None)
            return seen
        finally:
            self._tensors.restore()

    def _can_compile_apart(self) -> bool:
        """A config's hook may set a descriptor's block shape, which compiling then reads."""
        launch, below = self._launch, self._tuner.fn
        has_descriptor = any(hasattr(one, "block_shape") for one in launch.arguments.values())
        is_hooked = has_descriptor and any(config.pre_hook for config in launch.configs)
        return not (is_hooked or is_interpreted(self._tuner) or isinstance(below, Autotuner))


def _median_ms(answer: Any) -> float:
    """`do_bench` gives a time for each quantile, or only one."""
    return float(answer[0] if hasattr(answer, "__len__") else answer)
