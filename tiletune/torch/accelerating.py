"""Finds a model's linear layers, tunes and builds their kernels, and then packs their weights."""

import math
import os
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

import tiletune
from tiletune.torch import layers, survey
from tiletune.torch.report import Report
from tiletune.torch.weights import PackedWeight, Store

Location = str | os.PathLike[str] | None

# In the order of tuning: decoding, then long prompts, then what lies between.
ROWS = (1, 512, 16, 128, 4, 64, 8, 256, 32, 2)

# Starting a job's worker and holding its finals take this long, and so many calls.
_LEAST_JOB_S, _LEAST_JOB_CALLS = 2.0, 40


def accelerate(
    model: Any,
    *,
    weight_dtype: Any = None,
    time_limit_s: float = 0,
    rows: Sequence[int] = ROWS,
    db: Location = None,
) -> Report:
    """Puts each `Linear` and GPT-2 `Conv1D` of the model on tiletune's CPU kernels, in place.

    `weight_dtype="int8"` quantises the weights, with a scale per output channel. With
    `time_limit_s`, it first tunes the counts of `rows` that `db` lacks, in that order.
    """
    if not isinstance(model, torch.nn.Module):
        raise tiletune.InputError(
            f"model is a {type(model).__name__}; it must be a torch.nn.Module"
        )
    if weight_dtype not in (None, "int8", torch.int8):
        raise tiletune.InputError(
            f"weight_dtype is {weight_dtype!r}; it must be 'int8', or None to keep the model's. "
            "For 16 bits, call model.to(torch.bfloat16) first"
        )
    if not (isinstance(time_limit_s, int | float) and 0 <= time_limit_s < math.inf):
        raise tiletune.InputError(f"time_limit_s is {time_limit_s!r}; it must be 0 or more seconds")
    if not isinstance(rows, Sequence) or isinstance(rows, str):
        raise tiletune.InputError(f"rows is {rows!r}; it must list sizes, as (1, 16, 512) does")
    deadline_s, to_int8 = time.monotonic() + time_limit_s, weight_dtype is not None

    weights = survey.weights_of(model, to_int8)
    served = [weight for weight in weights if not weight.obstacle]
    works = {n: _workload(one, to_int8) for weight in served for n, one in weight.layers.items()}
    counts = Counter(works.values())
    device = _device(next(iter(counts)), db) if counts else None

    # All that can fail comes before the first change to the model.
    tuned = _tune(counts, rows, device, db, deadline_s) if time_limit_s else 0
    with warnings.catch_warnings():
        if not (db or os.environ.get("TILETUNE_DB")):  # No path was mistyped, and the report tells.
            warnings.filterwarnings("ignore", ".*no repository is there")
        builds = {work: tiletune.build(work, device, db, rows=rows) for work in counts}
    for weight in served:
        _pack(weight, {name: builds[works[name]] for name in weight.layers}, to_int8)
    skipped = {name: one.obstacle for one in weights for name in one.layers if one.obstacle}
    return Report({name: builds[work] for name, work in works.items()}, skipped, tuned)


def _workload(layer: Any, to_int8: bool) -> Any:
    is_conv1d, dtype = survey.is_conv1d(layer), str(layer.weight.dtype).removeprefix("torch.")
    k, n = layer.weight.shape[:: 1 if is_conv1d else -1]
    types = {"dtype": dtype, "weight_dtype": "int8" if to_int8 else dtype}
    layout = {"trans_b": not is_conv1d, "bias": layer.bias is not None, "weights": "cold"}
    return tiletune.workload("matmul", m=1, k=k, n=n, **types, **layout)


def _device(work: Any, db: Location) -> str:
    """This CPU, with no more threads than PyTorch has, since those do the work."""
    with warnings.catch_warnings(action="ignore"):  # They would be about the wrong thread count.
        cpu, _, threads = tiletune.build(work, "cpu", db).device.removesuffix("t").rpartition("-")
    return f"{cpu}-{min(int(threads), torch.get_num_threads())}t"


def _tune(
    counts: Counter[Any], rows: Sequence[int], device: str | None, db: Location, deadline_s: float
) -> int:
    """Shares the time among the untuned, and passes over those for which too little is left."""
    by_weight = sorted(counts, key=lambda work: -counts[work] * work["k"] * work["n"])
    answers = [tiletune.lookup(work.replace(m=m), device, db) for m in rows for work in by_weight]
    due = [answer for answer in answers if answer.match != "exact" or answer.stale]
    tuned = 0
    for done, answer in enumerate(due):
        left_s = deadline_s - time.monotonic()
        least_s = _LEAST_JOB_S + _LEAST_JOB_CALLS * (answer.time_us or 0) / 1e6
        if least_s < left_s:
            limit_s = max(least_s, left_s / (len(due) - done)) - _LEAST_JOB_S / 4
            tiletune.tune(answer.workload, device, db, time_limit_s=min(limit_s, 86400))
            tuned += 1
    return tuned


def _pack(weight: survey.Weight, builds: dict[str, Any], to_int8: bool) -> None:
    tensor = weight.tensor
    with torch.no_grad():
        store = Store(next(iter(builds.values())), tensor)
    packed: Any = PackedWeight.parameter(store, tensor, tensor.requires_grad and not to_int8)
    packed.__dict__ = vars(tensor) | vars(packed)  # with any marks that libraries left on it
    for name, module in weight.holders.items():
        kernel = layers.Kernel(builds[name], store, tensor.dtype) if name in builds else None
        layers.adopt(module, packed, kernel)
