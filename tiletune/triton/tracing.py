"""Choosing a config while `torch.compile` traces a launch.

Dynamo calls `early_config_prune` and puts what that returns in the graph. It traces that function
too, so the lookup lies in one that is marked as constant, and whose result it does not question.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from tiletune.errors import warn
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Space
from tiletune.repository.interface import Source
from tiletune.repository.records import Subject
from tiletune.triton import choosing, identity, misses
from tiletune.triton.configs import meeting, stored_form
from tiletune.triton.launch import space_for
from tiletune.triton.shared import shared

# Dynamo gives a function up after 8 graphs. From this many on, a graph serves all sizes.
_GRAPHS_BY_SIZE = 4
_PROBES = [8**power for power in range(11)]  # each finds the records within 4 doublings

Range = tuple[str, int, int]

_traced: dict[str, Any] = {}
"""The arguments of the launch that Dynamo is at. It traces in one thread at a time."""


def pruner(tuner: Any, users: Callable[..., Any] | None) -> Callable[..., Any]:
    def choose(given: Any, positional: int, *configs: Any) -> Any:
        arguments = {name: _concrete(value) for name, value in (given or _traced).items()}
        _traced.clear()
        return _choose(tuner, [one.all_kwargs() for one in configs], arguments, positional)

    # As `torch.compiler.assume_constant_result` does, which would import all of Dynamo.
    choose._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def prune(configs: Any, named_args: Any, **kwargs: Any) -> Any:
        kept = users(configs, named_args, **kwargs) if users else configs
        if len(kept) < 2:
            return kept
        given = {**named_args, **kwargs}
        if not torch.compiler.is_dynamo_compiling():  # as under `torch.library.wrap_triton`
            return [kept[choose(given, len(named_args), *kept)[0]]]
        from torch._dynamo.comptime import comptime

        for name, value in given.items():  # noqa: B007 (`_note` reads them)
            comptime(_note)
        position, ranges = choose(None, len(named_args), *kept)
        for name, least, most in ranges:
            # Comparing a symbolic size makes a guard: outside the range, Dynamo traces again.
            if given[name] < least or given[name] > most:
                break
        return [kept[position]]

    return prune


def _note(context: Any) -> None:
    """Runs inside Dynamo, where any argument can be looked at, and no size is fixed by that."""
    name, value = context.get_local("name").as_python_constant(), context.get_local("value")
    if value.is_python_constant():
        _traced[name] = value.as_python_constant()
    else:
        _traced[name] = value.as_fake() if value.is_proxy() and not _is_list(value) else ...


def _is_list(value: Any) -> bool:
    return isinstance(value.as_proxy(), tuple | list)


def _concrete(value: Any) -> Any:
    """A symbolic size is taken as it is in this call. One that depends on data is None."""
    if isinstance(value, torch.Tensor):
        shape, strides = (list(map(_concrete, sizes)) for sizes in (value.shape, value.stride()))
        return misses.Layout(shape, strides, str(value.dtype), value.device.type)
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


def _choose(
    tuner: Any, settings: list[dict[str, Any]], arguments: dict[str, Any], positional: int
) -> tuple[int, tuple[Range, ...]]:
    """The position of the config, and the sizes for which it would be chosen."""
    derived, below = set[str](), tuner  # Dynamo has put the heuristics' values into each config.
    while (below := getattr(below, "fn", None)) is not None:
        derived.update(getattr(below, "values", ()))
    stored = [stored_form({n: v for n, v in one.items() if n not in derived}) for one in settings]
    keys = {name: arguments[name] for name in tuner.keys if name in arguments}
    allowed = list(compress(stored, meeting(tuner.constraints, stored, keys)))
    space = space_for(tuner, identity.fields_of(tuner, arguments), allowed)
    answer = choosing.looked_up(space)
    if answer.match != "exact":
        choosing.missed(answer, lambda: misses.described(tuner, arguments, positional))
        if choosing.on_miss() == "tune":
            warn(
                f"{space.workload}: torch.compile cannot time it, and takes an untuned config. "
                "Call it once without compiling"
            )
    position = [space.completed(one) for one in stored].index(answer.config)
    traced = torch._guards.CompileContext.current_compile_id()
    if traced is None or traced.frame_compile_id >= _GRAPHS_BY_SIZE:
        return position, ()
    ranges = shared().read(lambda source: _ranges(source, space, answer.config))
    return position, tuple(one for one in ranges if type(arguments.get(one[0])) is int)


def _ranges(source: Source, space: Space, config: Config) -> tuple[Range, ...]:
    """Along each size, up to half the way to the next records with another config."""
    work, reader, ranges = space.workload, source.reader(), []
    for name in work.size_fields:
        probes = [work.replace(**{name: size}) for size in (work[name], *_PROBES)]
        others = {
            theirs[name]
            for probe in probes
            for near in reader.nearby(Subject.of(probe, space.device.name), work.size_fields)
            if (theirs := near.record.subject.fields) | {name: work[name]} == dict(work.fields)
            and space.completed(near.record.config) != config
        }
        if others - {work[name]}:
            ranges.append((name, *_between(work[name], sorted(others))))
    return tuple(ranges)


def _between(size: int, others: Sequence[int]) -> tuple[int, int]:
    below = [math.isqrt(size * other) + 1 for other in others if other < size]
    above = [math.isqrt(size * other) for other in others if other > size]
    return max(below, default=0), min(above, default=2**62)
