"""The numbers behind the HTML report's charts, for one record."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune.errors import InputError
from tiletune.kernels.base import canonical_json
from tiletune.kernels.configs import Columns, Config, Times, columns_of
from tiletune.kernels.space import Space, model_of
from tiletune.repository.listing import Listed
from tiletune.repository.records import Trial
from tiletune.tuner.explaining import predict_all

_MAP_CELLS = 64  # along one axis
_TRIALS_SHOWN = 1000


def charts(listed: Listed, trials: Sequence[Trial]) -> dict[str, Any]:
    """A chart that does not apply to the record is left out."""
    config, space = listed.config, listed.space
    if space is not None and space.refusal(config):
        space = None
    timed = _median_times(trials)
    found: dict[str, Any] = {}
    if trials:
        found["progress"] = [_short(t.time_us) for t in trials if not t.repeat][:_TRIALS_SHOWN]
    try:
        if space is not None and space.model is not None:
            found |= _predicted(space, config, listed.record.time_us, timed)
        elif timed:
            configs, times = zip(*timed, strict=True)
            default = space.default() if space else trials[0].config
            found["map"] = _heat_map(
                columns_of(*configs), np.array(times), config, default, "measured"
            )
    except InputError:
        pass  # a space too large to draw still gets its row
    return found


def _predicted(
    space: Space, config: Config, time_us: float | None, timed: Sequence[tuple[Config, float]]
) -> dict[str, Any]:
    overview = model_of(space).overview(config)
    found = {
        "map": _heat_map(
            overview, predict_all(space, overview), config, space.default(), "predicted"
        )
    }
    if breakdown := model_of(space).breakdown(config):
        pipes = {**breakdown.pipe_us, "launch": breakdown.launch_us}
        found["pipes"] = {name: _short(busy_us) for name, busy_us in pipes.items()}
        if breakdown.operations and time_us:
            found["roofline"] = {  # a million operations per microsecond are one TOP/s
                "intensity": _short(breakdown.operations / breakdown.compulsory_bytes),
                "rate": _short(breakdown.operations / time_us / 1e6),
                "peak": _short(breakdown.peak_operations_per_us / 1e6),
                "bandwidth": _short(breakdown.peak_bytes_per_us / 1e6),
            }
    if legal := [one for one in timed[:_TRIALS_SHOWN] if space.refusal(one[0]) is None]:
        predicted = model_of(space).predict(columns_of(*(tried for tried, _ in legal)))
        found["agreement"] = {
            "predicted": list(map(_short, predicted)),
            "measured": [_short(measured_us) for _, measured_us in legal],
        }
    return found


def _heat_map(
    configs: Columns, times: Times, best: Config, default: Config, evidence: str
) -> dict[str, Any]:
    """The least time at each pair of two parameters, in per cent above the least of all."""
    names = ["m0", "n0"] if {"m0", "n0"} <= configs.keys() else list(configs)[:2]
    axes = [_axis(configs[name], best.get(name), default.get(name)) for name in names]
    shown = np.logical_and.reduce(
        [np.isin(configs[n], axis) for n, axis in zip(names, axes, strict=True)]
    )
    places = [np.searchsorted(axis, configs[n][shown]) for n, axis in zip(names, axes, strict=True)]
    least = np.full([len(axis) for axis in axes], np.inf)
    np.minimum.at(least, tuple(places), times[shown])
    excess = np.atleast_2d((least / times.min() - 1) * 100)
    return {
        "evidence": evidence,
        "names": names,
        "axes": [axis.tolist() for axis in axes],
        "rows": [_trimmed(row) for row in excess.tolist()],
        "best": [best.get(name) for name in names],
        "default": [default.get(name) for name in names],
    }


def _axis(column: Any, *marked: object) -> Any:
    values = np.unique(column)
    if len(values) <= _MAP_CELLS:
        return values
    spread = values[np.linspace(0, len(values) - 1, _MAP_CELLS).astype(int)]
    return np.union1d(spread, [value for value in values.tolist() if value in marked]).astype(
        values.dtype
    )


def _trimmed(row: list[float]) -> list[int | None]:
    """Most of a matmul's map is illegal, so dropping each row's empty end keeps the page small."""
    cells = [round(value) if value < np.inf else None for value in row]
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _median_times(trials: Sequence[Trial]) -> list[tuple[Config, float]]:
    samples = defaultdict(list)
    configs = {}
    for trial in trials:
        if trial.time_us is not None and trial.config.keys() == trials[-1].config.keys():
            name = canonical_json(dict(trial.config))
            configs[name] = trial.config
            samples[name].append(trial.time_us)
    return [(configs[name], statistics.median(times)) for name, times in samples.items()]


def _short(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
