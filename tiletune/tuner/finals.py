"""Which configs are measured again after a search, and which of them wins.

The fastest of many noisy first times is probably a lucky one, so first times only choose the
finalists. The verdict rests on later rounds, in each of which every finalist runs once.
"""

from collections.abc import Sequence
from statistics import median, quantiles
from typing import Any, NamedTuple

from tiletune.kernels.configs import Config
from tiletune.repository.records import Trial

Key = tuple[tuple[str, Any], ...]
"""A config in a form that can be hashed."""

_NEWCOMERS = 3
# Rounds -> the lead a newcomer needs, in spreads. Few rounds say little about the noise, so they
# settle only plain cases. benchmarks/finals.py counts the wrong verdicts.
_LEAD_IN_SPREADS = {3: 5.0, 4: 3.5, 5: 2.5, 6: 2.0, 7: 1.5}
MIN_ROUNDS, _MAX_ROUNDS = min(_LEAD_IN_SPREADS), max(_LEAD_IN_SPREADS)
_LEAST_GAIN = 0.005  # A coarse clock shows no noise at all.


class Verdict(NamedTuple):
    winner: Key
    is_final: bool
    """If not, a newcomer leads by too little to tell, and another round may decide."""


class Finals:
    """The state of the finals, worked out from the trials alone, so that they can resume.

    `holders` are the configs that stay unless beaten, in order of precedence. A small
    `budget` of trials gets fewer finalists and rounds.
    """

    def __init__(self, trials: Sequence[Trial], holders: Sequence[Key], budget: int) -> None:
        failed = {key_of(trial.config) for trial in trials if trial.time_us is None}
        first_us = {key_of(t.config): t.time_us for t in trials if t.time_us and not t.repeat}
        self._holders = [key for key in holders if key in first_us and key not in failed]
        ranking = sorted(first_us, key=lambda key: (first_us[key], key))
        newcomers = _newcomers(ranking, failed, seats(budget))
        self.finalists = list(dict.fromkeys(self._holders + newcomers))
        self._enough_rounds = min(budget // 2, _MAX_ROUNDS)
        self._rounds: dict[int, dict[Key, float | None]] = {}
        for trial in trials:
            if trial.repeat:
                self._rounds.setdefault(trial.repeat, {})[key_of(trial.config)] = trial.time_us
        self._searched_last = not trials or not trials[-1].repeat
        full = [one for one in self._rounds.values() if one.keys() >= set(self.finalists)]
        self.rounds = min(len(full), _MAX_ROUNDS)
        self.times_us = {
            key: [time_us for one in full[-_MAX_ROUNDS:] if (time_us := one[key])]
            for key in self.finalists
        }

    def next_round(self) -> tuple[int, list[Key]]:
        """The number of the round to run or finish, and who has yet to run in it."""
        number = max(self._rounds, default=0)
        if self._searched_last or self._rounds[number].keys() >= set(self.finalists):
            number += 1
        turn = number % len(self.finalists)  # Nobody always runs first, on a cold device.
        order = self.finalists[turn:] + self.finalists[:turn]
        return number, [key for key in order if key not in self._rounds.get(number, {})]

    def verdict(self) -> Verdict:
        """Needs `MIN_ROUNDS` rounds."""
        by_time = sorted(self.finalists, key=lambda key: median(self.times_us[key]))
        if not self._holders:
            return Verdict(by_time[0], True)
        holder = self._holders[0]
        ahead = [key for key in by_time if self._gain(key, holder) > _LEAST_GAIN]
        for key in ahead:
            if self._gain(key, holder) > _LEAD_IN_SPREADS[self.rounds] * self._noise(key, holder):
                return Verdict(key, True)
        return Verdict(holder, not ahead or self.rounds >= self._enough_rounds)

    def _gain(self, newcomer: Key, holder: Key) -> float:
        return median(self.times_us[holder]) / median(self.times_us[newcomer]) - 1

    def _noise(self, newcomer: Key, holder: Key) -> float:
        """The pair's own spread, unless by chance it is below what the finalists share."""
        spreads = {key: spread(times_us) for key, times_us in self.times_us.items()}
        return max((spreads[newcomer] + spreads[holder]) / 2, median(spreads.values()))


def key_of(config: Config) -> Key:
    return tuple(sorted(config.items()))


def seats(budget: int) -> int:
    """How many of the fastest configs reach the finals."""
    return min(max(budget // 3, 1), _NEWCOMERS)


def spread(times_us: Sequence[float]) -> float:
    """The interquartile range as a fraction of the median."""
    low, middle, high = quantiles(times_us, method="inclusive")
    return (high - low) / middle


def _newcomers(ranking: list[Key], failed: set[Key], size: int) -> list[Key]:
    """The fastest few. Others move up only once all of those have failed, since each change of
    finalists starts the rounds anew."""
    for start in range(0, len(ranking), size):
        if sound := [key for key in ranking[start : start + size] if key not in failed]:
            return sound
    return []
