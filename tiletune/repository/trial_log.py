"""The stored trials of one measuring job."""

import hashlib
import json

from tiletune.kernels.space import Space
from tiletune.repository import cells, rows
from tiletune.repository.precedence import built_with
from tiletune.repository.records import Run, Subject, Trial
from tiletune.repository.store import Store

_EARLIER_RUNS = 4
_SUBJECTS_CONSIDERED = 2000


class StoredLog:
    """A `TrialLog` in the repository."""

    def __init__(self, store: Store, space: Space, command: str | None) -> None:
        self._store = store
        self._work = space.workload
        digest = (
            hashlib.sha256(command.encode(errors="replace")).hexdigest()[:12] if command else ""
        )
        self._run = Run(Subject.of(self._work, space.device.name), built_with(space), digest)

    def trials(self) -> list[Trial]:
        runs = self._store.runs(self._run.subject)
        return next((list(run.trials) for run in runs if self._is_this(run)), [])

    def add(self, trial: Trial) -> None:
        self._store.writer().add_trials(self._run._replace(trials=[trial]))

    def earlier_runs(self) -> list[list[Trial]]:
        found = self._store.select(
            f"SELECT DISTINCT {rows.SUBJECT} FROM trials WHERE kernel = ? ORDER BY 1, 3 LIMIT ?",
            (self._work.kernel, _SUBJECTS_CONSIDERED),
        )
        nearest = sorted((Subject(*row) for row in found), key=self._remoteness)
        runs = (
            run for subject in nearest[: _EARLIER_RUNS + 1] for run in self._store.runs(subject)
        )
        return [list(run.trials) for run in runs if not self._is_this(run)][:_EARLIER_RUNS]

    def _is_this(self, run: Run) -> bool:
        return run._replace(trials=()) == self._run

    def _remoteness(self, subject: Subject) -> float:
        """In doublings of a size. Another device, or another value of any other field, counts 2."""
        ours, theirs = json.loads(self._work.key), json.loads(subject.workload)
        total = 2.0 * (subject.device != self._run.subject.device)
        for name, value in ours.items():
            other = theirs.get(name)
            if name in self._work.size_fields and type(value) is type(other) is int and other > 0:
                total += cells.distance([value], [other])
            elif value != other:
                total += 2
        return total
