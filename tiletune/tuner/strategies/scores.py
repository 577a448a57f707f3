"""The scales on which trials are modelled. Lower is better; a failure is an infinite time."""

import numpy as np

from tiletune.kernels.configs import Times
from tiletune.tuner.strategies.gaussian_process import Array
from tiletune.tuner.strategies.lattice import Rows

_TIE = 0.06  # times this close may be in either order, given the noise


def losses(ratios: Array) -> Array:
    """For times as multiples of the best. Near the best a loss is the share of time lost, and it
    levels off at a half, so that the fit is spent on the fast configs."""
    return np.asarray((1 - ratios**-2.0) / 2)


def ranks(times: Times) -> Array:
    """The log of each trial's rank, which suits any spread of times but means nothing outside its
    own run. Close times share their ranks, and the worst 30% all count the same."""
    logs = np.minimum(np.log(times), 1e3)
    beaten_by = np.clip((logs[:, None] - logs) / (2 * _TIE) + 0.5, 0, 1).sum(axis=1) - 0.5
    return np.asarray(np.log(np.minimum(beaten_by / len(times), 0.7) + 0.2))


def ratios(times: Times) -> Array:
    """As multiples of the least, which has to be finite."""
    return np.asarray(np.exp(np.minimum(np.log(times) - np.log(times.min()), 50)))


def predicted_ratios(predicted_us: Times) -> Array:
    """A cost model's times as multiples of its least. What is no time counts as hopeless."""
    usable = np.isfinite(predicted_us) & (predicted_us > 0)
    return ratios(np.where(usable, predicted_us, 1e300))


def informative(times: Times, limit: int) -> Rows:
    """At most `limit` of these trials: the fastest half, and an even spread of the others."""
    if len(times) <= limit:
        return np.arange(len(times))
    order = np.argsort(times, kind="stable")
    half = limit // 2
    return np.append(order[:half], order[np.linspace(half, len(times) - 1, half, dtype=int)])
