"""The stored trials of one workload on one device, for what its measurements depend on today."""

from typing import Protocol

from tiletune.kernels.configs import key_of
from tiletune.kernels.space import Space
from tiletune.repository.interface import RELATED_WINNERS, Repository
from tiletune.repository.records import MEASURE, RESUMES, Run, Subject, Trial, now
from tiletune.repository.rules.failures import failing
from tiletune.repository.rules.sizes import nearest
from tiletune.tuner.dependencies import Dependencies
from tiletune.tuner.shipped import shipped


class TrialLog(Protocol):
    def trials(self) -> list[Trial]:
        """In the order they ended."""

    def add(self, trial: Trial) -> None:
        """Commits at once."""

    def earlier_runs(self) -> list[Run]:
        """Of the same kernel on other shapes or devices, or from older sources; nearest first."""


class StoredLog:
    def __init__(self, store: Repository, space: Space, dependencies: Dependencies) -> None:
        self._store, self._space, self._dependencies = store, space, dependencies
        self._subject = Subject.of(space.workload, space.device.name)
        self._stored = store.reader().runs(self._subject)
        self._runs = self._current_runs()
        self._last_date = max(
            (t.date or "" for run in self._stored for t in run.trials), default=""
        )

    def trials(self) -> list[Trial]:
        trials = sorted((t for run in self._runs for t in run.trials), key=lambda t: t.date or "")
        trials += self._failed_since(trials)
        return [trial._replace(config=self._space.completed(trial.config)) for trial in trials]

    def add(self, trial: Trial) -> None:
        self._dependencies.drop_outputs()
        self._last_date = max(now(), self._last_date)  # Clocks differ, and can be set back.
        parts, command = dict(self._dependencies.parts), self._dependencies.command
        dated = trial._replace(date=self._last_date)
        self._store.writer().add_trials(Run(self._subject, parts, command, [dated]))

    def earlier_runs(self) -> list[Run]:
        outdated = [run for run in self._stored if run not in self._runs][-1:]
        sizes = self._space.workload.size_fields
        related = self._store.reader().related_runs(self._subject, sizes)
        known = {self._subject, *(run.subject for run in related)}
        winners = {
            r.subject: r for r in shipped(self._space) if r.subject.kernel == self._subject.kernel
        }
        near = nearest(self._subject, (one for one in winners if one not in known), sizes)
        return [*outdated, *related, *(winners[one].as_run() for one in near[:RELATED_WINNERS])]

    def _failed_since(self, trials: list[Trial]) -> list[Trial]:
        """What worked here and then failed when measured another way is not served until it has
        worked again, so the job has to know."""
        latest = {key_of(trial.config): trial.time_us for trial in trials}
        failures, known = failing(self._stored), failing(self._runs)
        return [
            Trial(dict(key), None, reason)
            for key, reason in failures.items()
            if latest.get(key) and key not in known
        ]

    def _current_runs(self) -> list[Run]:
        """Format 1 did not say how it measured. The first job after it takes its trials over."""
        needs = self._dependencies
        runs = [r for r in self._stored if r.command == needs.command and needs.allows(r.made_with)]
        record = self._store.reader().held(self._subject).record
        results = [*self._stored, *filter(None, (record, record and record.covers))]
        newer = [one.made_with for one in results if MEASURE in one.made_with]
        alike = [parts for parts in newer if needs.allows(parts)]
        if alike:
            needs.drop_outputs(min(alike, key=len))
        if newer and not any(RESUMES in parts for parts in alike):
            return [run for run in runs if MEASURE in run.made_with]
        if any(MEASURE not in run.made_with for run in runs):
            needs.parts[RESUMES] = "format 1"
        return runs
