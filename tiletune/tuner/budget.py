"""Sharing a measuring job's budget among a model's workloads, by where the time is."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tiletune import bounds
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.space import Space
from tiletune.tuner.settings import Settings, usual_trials

_LEAST_TRIALS = 2  # the default, and the model's favourite


def shared_budgets(
    requests: Sequence[Request], spaces: Mapping[Workload, Space], settings: Settings
) -> dict[Workload, Settings]:
    """Settings for each workload that a model uses. They add up to what equal budgets would."""
    shares = time_shares(requests, spaces)
    usual = {work: settings.trials or usual_trials(spaces[work]) for work in shares}
    budgets = {}
    for work, share in shares.items():
        least = min(_LEAST_TRIALS, usual[work])
        # In multiples of its own usual budget, since a slow kernel has fewer, longer trials.
        weight = share * len(shares)
        trials = min(least + int((usual[work] - least) * weight), bounds.TRIALS)
        limit_s = settings.time_limit_s
        budgets[work] = dataclasses.replace(
            settings,
            trials=None if limit_s and not settings.trials else trials,
            time_limit_s=limit_s and max(min(limit_s * weight, 86400.0), 0.001),
        )
    return budgets


def time_shares(
    requests: Sequence[Request], spaces: Mapping[Workload, Space]
) -> dict[Workload, float]:
    """Each step weighs the same, or one long prefill would take the whole budget."""
    steps: dict[object, dict[Workload, float]] = defaultdict(lambda: defaultdict(float))
    for request in requests:
        if request.use and request.workload and request.workload in spaces:
            space = spaces[request.workload]
            time_us = space.model.predict_one(space.default()) if space.model else 1.0
            step = request.use.phase, request.use.tokens
            steps[step][space.workload] += request.use.per_step * time_us
    shares: dict[Workload, float] = defaultdict(float)
    for times in steps.values():
        for work, time_us in times.items():
            shares[work] += time_us / sum(times.values()) / len(steps)
    return shares
