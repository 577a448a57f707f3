"""Keeping first times comparable on a device whose speed changes, as when it starts to throttle.

A reference config is timed again as the search goes. When its time has moved, the earlier times are
scaled to the new speed. Those taken since it was last timed could be from either side of the
change, so they are in doubt until they are taken again.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import median

from tiletune.kernels.configs import ConfigKey, key_of
from tiletune.repository.records import REFERENCE, Trial

EVERY = 10
"""First times between two looks at the reference, in a search of usual length."""
_TO_CONFIRM = 3
_LEAST_SHIFT = 0.03


class Drift:
    def __init__(self, trials: Iterable[Trial]) -> None:
        self.first_us: dict[ConfigKey, float | None] = {}
        """The latest first time of each config, at the device's latest speed."""
        self.reference: ConfigKey | None = None
        self.unchecked: list[ConfigKey] = []
        """Timed since the reference last was."""
        self.doubtful: list[ConfigKey] = []
        self.is_unsure = False
        """The reference has moved, and has to be timed again to tell that from noise."""
        self.shifts = 0
        self._level: list[float] = []
        for repeat, group in groupby(trials, lambda trial: trial.repeat):
            if repeat == REFERENCE:
                self._compare([trial.time_us for trial in group if trial.time_us])
            elif repeat == 0:
                for trial in group:
                    self.note(trial)
            else:  # The finals have begun, and compare within their rounds.
                self.unchecked, self.doubtful, self.is_unsure = [], [], False

    def note(self, trial: Trial) -> None:
        """A first time."""
        key = key_of(trial.config)
        is_new = key not in self.first_us or key in self.doubtful
        self.first_us[key] = trial.time_us
        self.is_unsure = False
        if key in self.doubtful:
            self.doubtful.remove(key)
        if trial.time_us and self.reference is None:
            self.reference, self._level = key, [trial.time_us]
        elif trial.time_us and is_new:
            self.unchecked.append(key)

    @property
    def is_due(self) -> bool:
        return self.is_unsure or len(self.unchecked) >= max(EVERY, len(self.first_us) // EVERY)

    def _compare(self, times_us: Sequence[float]) -> None:
        has_moved = bool(times_us and self._level) and self._differs(times_us)
        self.is_unsure = has_moved and len(times_us) < _TO_CONFIRM
        if self.is_unsure:
            return
        if has_moved:
            ratio, unchecked = median(times_us) / median(self._level), set(self.unchecked)
            for key, time_us in self.first_us.items():
                if time_us and key not in unchecked:
                    self.first_us[key] = time_us * ratio
            self.doubtful = list(dict.fromkeys([*self.doubtful, *self.unchecked]))
            self._level, self.shifts = [], self.shifts + 1
        self._level += times_us
        self.unchecked = []

    def _differs(self, times_us: Sequence[float]) -> bool:
        noise = max((max(one) - min(one)) / median(one) for one in (times_us, self._level[-8:]))
        low, high = sorted([median(times_us), median(self._level)])
        return high / low - 1 > max(_LEAST_SHIFT, 2 * noise)
