"""Which failed configs deserve another trial."""

from collections import defaultdict
from collections.abc import Collection

from tiletune.kernels.configs import ConfigKey, key_of
from tiletune.repository.records import Trial
from tiletune.repository.rules.failures import Sorted, is_unlucky, timeout_s

_FAILURES_FORGIVEN = 2  # A config that goes on failing now and then is wrong now and then.


def owed(history: Sorted, limit_s: float, tried: Collection[ConfigKey]) -> list[ConfigKey]:
    """`tried` have had their second chance in this call."""
    by_config: dict[ConfigKey, list[Trial]] = defaultdict(list)
    for trial in history.trials:
        by_config[key_of(trial.config)].append(trial)
    failed = [key for key, trials in by_config.items() if _deserves_another(trials, limit_s)]
    found = dict.fromkeys([*suspects(history), *failed])
    return [key for key in found if key not in tried and key not in history.culprits]


def suspects(history: Sorted) -> list[ConfigKey]:
    """The first failure of an outage may have caused it, until it has had another trial."""
    tried = {key_of(trial.config) for trial in history.trials}
    firsts = (key_of(outage.failures[0].config) for outage in history.outages if outage.failures)
    return [key for key in dict.fromkeys(firsts) if key not in tried]


def _deserves_another(trials: list[Trial], limit_s: float) -> bool:
    last = trials[-1]
    if last.time_us is not None:
        return False
    ran_into_s = timeout_s(last)
    if ran_into_s is not None and ran_into_s < float(f"{limit_s:g}"):
        return True
    failures = sum(trial.time_us is None for trial in trials)
    has_worked = failures < len(trials)
    return (has_worked or is_unlucky(last)) and failures <= _FAILURES_FORGIVEN
