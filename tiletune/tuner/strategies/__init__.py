"""The search strategies, by name. Each is imported when it is first used."""

from importlib import import_module

from tiletune.errors import unknown
from tiletune.kernels.configs import Columns
from tiletune.tuner.strategies.base import Hints, Origin, Strategy

__all__ = ["DEFAULT", "NAMES", "Hints", "Origin", "Strategy", "create"]

_CLASSES = {"bayes": "Bayes", "optuna": "Optuna", "random": "Random"}
NAMES = tuple(_CLASSES)
DEFAULT = "bayes"


def create(name: str, configs: Columns, seed: int, hints: Hints) -> Strategy:
    if name not in NAMES:
        raise unknown("strategy", name, NAMES)
    kind: type[Strategy] = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])
    return kind(configs, seed % 2**32, hints)  # NumPy and Optuna refuse other seeds
