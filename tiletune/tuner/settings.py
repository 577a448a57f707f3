"""How a job is to be run."""

from dataclasses import dataclass, fields

from tiletune import bounds
from tiletune.errors import InputError, shown, unknown
from tiletune.kernels.space import Runner, Space
from tiletune.repository.records import EXACT
from tiletune.tuner import strategies

DEFAULT_TIMEOUT_S = 300.0
_USUAL_TRIALS = 50
_LONGEST_S = 7 * 86400


@dataclass(frozen=True)
class Settings:
    strategy: str | None = None
    """None: `exact` on a cost model, `bayes` when measuring."""
    trials: int | None = None
    time_limit_s: float | None = None
    """Like `trials`, for each workload."""
    seed: int = 0
    measure: str | Runner | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
    replace: bool = False

    def __post_init__(self) -> None:
        if self.strategy not in (None, EXACT, *strategies.NAMES):
            raise unknown("strategy", self.strategy, (EXACT, *strategies.NAMES))
        if self.trials is not None:
            _check("trials", self.trials, (int,), 1, bounds.TRIALS)
        if self.time_limit_s is not None:
            _check("the time limit", self.time_limit_s, (int, float), 0.001, _LONGEST_S)
        _check("the timeout", self.timeout_s, (int, float), 0.001, _LONGEST_S)
        _check("the seed", self.seed, (int,), -(2**63), 2**63 - 1)
        if not (self.measure is None or isinstance(self.measure, str) or callable(self.measure)):
            raise InputError(f"measure is {shown(self.measure)}; give a command or a function")


ORDER_FIELDS = tuple(field.name for field in fields(Settings) if field.name != "measure")
"""The settings that a job's order carries. A server takes no command from a request."""


def usual_trials(space: Space) -> int:
    """The budget of a measuring job that names none."""
    return (space.code and space.code.default_trials) or _USUAL_TRIALS


def _check(name: str, value: float, kinds: tuple[type, ...], low: float, high: float) -> None:
    if not isinstance(value, kinds) or not low <= value <= high:
        kind = "a number" if float in kinds else "a whole number"
        raise InputError(f"{name} is {shown(value)}; it must be {kind} from {low} to {high}")
