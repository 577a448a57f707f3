"""Tuning logged misses, away from where they were missed."""

import dataclasses
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from types import ModuleType
from typing import Any

from tiletune import environment
from tiletune.errors import InputError, RepositoryError, shown, warn
from tiletune.formats.request import Request
from tiletune.kernels.triton.kernel import TritonKernel
from tiletune.repository import open_repository
from tiletune.repository.answer import Answer
from tiletune.repository.interface import Repository
from tiletune.repository.records import Miss
from tiletune.triton import choosing, identity, misses
from tiletune.triton.autotuner import CHOOSING, Autotuner
from tiletune.triton.launch import Launch, kernel_name
from tiletune.triton.shared import turn
from tiletune.triton.trials import InterpretersTime, Trials
from tiletune.tuner.outcome import Outcome
from tiletune.tuner.settings import Settings

Prepare = Callable[[dict[str, Any]], object]

_SEARCH = ("strategy", "trials", "time_limit_s", "seed", "build_jobs")


def tune_misses(
    *where: Any,
    db: environment.Location | None = None,
    prepare: Prepare | None = None,
    grid: Any = None,
) -> list[Answer]:
    """Tunes the logged misses of these kernels, or of those in these modules, on this device.

    `prepare` may fill or replace the made-up arguments, which it gets by name. `grid` is for
    misses of `torch.compile`, which does not show it.
    """
    with closing(open_repository(environment.database(db))) as store:
        outcomes = tune_logged(store, where, store.misses(), Settings(), prepare, grid).values()
    for outcome in outcomes:
        if outcome.answer is None:
            warn(f"{outcome.request.label} stays a miss: {outcome.reason}")
    return [outcome.answer for outcome in outcomes if outcome.answer]


def tune_logged(
    store: Repository,
    where: Sequence[Any],
    logged: Sequence[Miss],
    settings: Settings,
    prepare: Prepare | None = None,
    grid: Any = None,
) -> dict[int, Outcome]:
    """By the positions of the misses that bear the name of one of the kernels."""
    tuners, outcomes = [tuner for one in where for tuner in _tuners_in(one)], {}
    for position, miss in enumerate(logged):
        if not (named := [one for one in tuners if kernel_name(one) == miss.subject.kernel]):
            continue
        request = Request(TritonKernel(miss.subject.kernel).workload(miss.subject.fields))
        if (tuner := next((one for one in named if _is_for(miss, one)), None)) is None:
            reason = "it was logged for another source, Triton or device"
            outcomes[position] = Outcome(request, miss.subject.device, None, "skipped", reason)
            continue
        try:
            with CHOOSING:
                outcomes[position] = _tune(store, tuner, miss, settings, prepare, grid)
        except RepositoryError:
            raise
        except (Exception, InterpretersTime) as error:  # The other misses are still done.
            reason = f"{type(error).__name__}: {error}".removeprefix("InputError: ")
            outcomes[position] = Outcome(request, miss.subject.device, None, "failed", reason)
        if outcomes[position].answer:
            store.writer().clear_misses([miss])
    return outcomes


def _is_for(miss: Miss, tuner: Autotuner) -> bool:
    ours, theirs = identity.fields_of(tuner, {}), miss.subject.fields
    device = identity.device_of(tuner, TritonKernel(miss.subject.kernel))
    is_alike = all(ours[name] == theirs.get(name) for name in ("source", "triton"))
    return is_alike and device.name == miss.subject.device


def _tune(
    store: Repository,
    tuner: Autotuner,
    miss: Miss,
    settings: Settings,
    prepare: Prepare | None,
    grid: Any,
) -> Outcome:
    if not tuner.can_time:
        raise InputError("the interpreter's times are never stored")
    if not (details := miss.details):
        raise InputError("it was logged without its arguments")
    rebuilt = misses.Rebuilt(details["arguments"])
    arguments = rebuilt.arguments
    if prepare:
        prepare(arguments)
    for name, value in details["arguments"].items():
        if isinstance(value, dict) and "other" in value and arguments[name] is None:
            raise InputError(f"{name} was a {value['other']}. Set it with tune_misses(prepare=)")
        if name not in tuner.arg_names and not isinstance(value, int):  # Any reader can log a miss.
            raise InputError(f"the option {shown(name)} is not taken from a log")
    launch = _launch(tuner, arguments, details, grid)
    trials = Trials(launch)
    if launch.space().workload.key != miss.subject.workload:
        raise InputError(f"the arguments that were made up have another key: {launch.fields}")
    given = {name: getattr(settings, name) for name in _SEARCH if getattr(settings, name)}
    with turn(store, miss.subject, bool):
        needs_output = rebuilt.has_indices and not prepare
        settings = dataclasses.replace(tuner.settings, **given)
        return choosing.run_job(store, launch, trials, settings, needs_output)


def _launch(
    tuner: Autotuner, arguments: dict[str, Any], details: Mapping[str, Any], grid: Any
) -> Launch:
    args = [arguments.pop(name) for name in tuner.arg_names[: details["positional"]]]
    kwargs = arguments | {"grid": grid, "warmup": False}
    if grid is not None:
        return tuner.launch_of(args, kwargs)
    if not details.get("grid"):
        raise InputError("torch.compile did not show its grid. Give it to tune_misses(grid=)")
    grid_of = misses.logged_grid(details["grid"])
    pruned = tuner.launch_of(args, kwargs)
    sizes = zip(pruned.configs, map(grid_of, pruned.stored), strict=True)
    if not (grids := {config: size for config, size in sizes if size}):
        raise InputError("its grid was logged for none of today's configs")
    launch = Launch(tuner, args, kwargs, list(grids))
    launch.grids = grids
    return launch


def _tuners_in(where: Any) -> list[Autotuner]:
    """In a kernel, a module, or the module of that name or file."""
    if isinstance(where, str | Path):
        values = list(_imported(str(where)).values())
    else:
        values = list(vars(where).values()) if isinstance(where, ModuleType) else [where]
    if found := [one for value in values for one in _layers(value) if isinstance(one, Autotuner)]:
        return found
    raise InputError(f"{shown(where)} has no kernel under tiletune.triton.autotune")


def _layers(value: Any) -> Iterator[Any]:
    while type(value).__module__.startswith(("triton.", "tiletune.")) and hasattr(value, "fn"):
        yield value
        value = value.fn


def _imported(name: str) -> dict[str, Any]:
    is_file = name.endswith(".py")
    sys.path.insert(0, str(Path(name).absolute().parent if is_file else Path.cwd()))
    try:
        return vars(importlib.import_module(Path(name).stem if is_file else name))
    except Exception as error:
        raise InputError(f"{name} cannot be imported: {type(error).__name__}: {error}") from None
