"""Which configs are measured again after a search, and which of them wins.

The fastest of many noisy first times is probably a lucky one, so first times only choose the
finalists. The verdict rests on later rounds, in each of which every finalist runs once.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import truediv
from statistics import median, quantiles
from typing import NamedTuple

from tiletune.kernels.configs import ConfigKey, key_of
from tiletune.repository.records import Trial

_NEWCOMERS = 3
# Rounds -> the lead a newcomer needs, in spreads. Few rounds say little about the noise, so they
# settle only plain cases. benchmarks/finals.py counts the wrong verdicts.
_LEAD_IN_SPREADS = {3: 5.0, 4: 3.5, 5: 2.5, 6: 2.0, 7: 1.5}
MIN_ROUNDS, MAX_ROUNDS = min(_LEAD_IN_SPREADS), max(_LEAD_IN_SPREADS)
_STEADIER = 8  # Taking out the levels shrinks plain noise too, but never by this much.
_LEAST_GAIN = 0.005  # A coarse clock shows no noise at all.


class Verdict(NamedTuple):
    winner: ConfigKey
    is_final: bool
    """If not, a newcomer leads by too little to tell, and another round may decide."""


class Finals:
    """The state of the finals, worked out from the trials alone, so that they can resume.

    `holders` are the configs that stay unless beaten, in order of precedence. A small
    `budget` of trials gets fewer finalists and rounds.
    """

    def __init__(
        self,
        trials: Sequence[Trial],
        first_times_us: Mapping[ConfigKey, float | None],
        holders: Sequence[ConfigKey],
        budget: int,
    ) -> None:
        latest = {key_of(trial.config): trial.time_us for trial in trials}
        failed = {key for key, time_us in latest.items() if time_us is None}
        first_us = {key: time_us for key, time_us in first_times_us.items() if time_us}
        self._holders = [key for key in holders if key in first_us and key not in failed]
        ranking = sorted(first_us, key=lambda key: (first_us[key], _sortable(key)))
        newcomers = _newcomers(ranking, failed, seats(budget))
        self.finalists = list(dict.fromkeys(self._holders + newcomers))
        self._enough_rounds = min(budget // 2, MAX_ROUNDS)
        # By stretches and not by number, since the trials of two machines may have been merged.
        stretches = groupby(trials, key=lambda trial: trial.repeat)
        self._rounds = [
            {key_of(trial.config): trial.time_us for trial in stretch}
            for number, stretch in stretches
            if number > 0
        ]
        self._last_number = max((trial.repeat for trial in trials), default=0)
        self._searched_last = not trials or trials[-1].repeat <= 0
        full = [one for one in self._rounds if all(map(one.get, self.finalists))]
        self.rounds = min(len(full), MAX_ROUNDS)
        self.times_us = {
            key: [time_us for one in full[-MAX_ROUNDS:] if (time_us := one[key])]
            for key in self.finalists
        }

        self._steady_us = _steadied(self.times_us)

    def next_round(self) -> tuple[int, list[ConfigKey]]:
        """The number of the round to run or finish, and who has yet to run in it."""
        is_new = self._searched_last or self._rounds[-1].keys() >= set(self.finalists)
        number, done = self._last_number + is_new, {} if is_new else self._rounds[-1]
        turn = number % len(self.finalists)  # Nobody always runs first, on a cold device.
        order = self.finalists[turn:] + self.finalists[:turn]
        return number, [key for key in order if key not in done]

    def verdict(self) -> Verdict:
        """Needs `MIN_ROUNDS` rounds."""
        by_time = sorted(self.finalists, key=lambda key: median(self._steady_us[key]))
        if not self._holders:
            return Verdict(by_time[0], True)
        holder = self._holders[0]
        ahead = [key for key in by_time if self._gain(key, holder) > _LEAST_GAIN]
        for key in ahead:
            if self._gain(key, holder) > _LEAD_IN_SPREADS[self.rounds] * self._noise(key, holder):
                return Verdict(key, True)
        return Verdict(holder, not ahead or self.rounds >= self._enough_rounds)

    def _gain(self, newcomer: ConfigKey, holder: ConfigKey) -> float:
        return median(self._steady_us[holder]) / median(self._steady_us[newcomer]) - 1

    def _noise(self, newcomer: ConfigKey, holder: ConfigKey) -> float:
        """The pair's own spread, unless by chance it is below what the finalists share."""
        spreads = {key: spread(times_us) for key, times_us in self._steady_us.items()}
        return max((spreads[newcomer] + spreads[holder]) / 2, median(spreads.values()))


def seats(budget: int) -> int:
    """How many of the fastest configs reach the finals."""
    return min(max(budget // 3, 1), _NEWCOMERS)


def spread(times_us: Sequence[float]) -> float:
    """The interquartile range as a fraction of the median."""
    low, middle, high = quantiles(times_us, method="inclusive")
    return (high - low) / middle


def _sortable(key: ConfigKey) -> list[tuple[str, str, object]]:
    """One parameter may be a number here, and text or None there."""
    return [(name, type(value).__name__, value) for name, value in key]


def _steadied(times_us: dict[ConfigKey, list[float]]) -> dict[ConfigKey, list[float]]:
    """Each time over its round's level, if a change of the device's speed is most of the spread."""
    if len(times_us) < 2 or len(next(iter(times_us.values()))) < MIN_ROUNDS:
        return times_us
    relative = [[time_us / median(own) for time_us in own] for own in times_us.values()]
    levels = [median(one) for one in zip(*relative, strict=True)]
    level = {key: list(map(truediv, own, levels)) for key, own in times_us.items()}
    before, after = (median(map(spread, one.values())) for one in (times_us, level))
    return level if after < before / _STEADIER else times_us


def _newcomers(ranking: list[ConfigKey], failed: set[ConfigKey], size: int) -> list[ConfigKey]:
    """The fastest few. Others move up only once all of those have failed, since each change of
    finalists starts the rounds anew."""
    for start in range(0, len(ranking), size):
        if sound := [key for key in ranking[start : start + size] if key not in failed]:
            return sound
    return []
