"""The part of a job that measures: groups of sizes, each searched together and then decided."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from tiletune.errors import InputError, TuningError
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.fields import pairs
from tiletune.repository.answer import Answer
from tiletune.repository.filing import refile
from tiletune.repository.records import Provenance, Record
from tiletune.repository.rules import precedence
from tiletune.repository.rules.lookup import lookup
from tiletune.tuner import shipped, strategies
from tiletune.tuner.budget import shared_budgets, time_shares
from tiletune.tuner.building import Builds
from tiletune.tuner.dependencies import Dependencies
from tiletune.tuner.grouping import Group, groups
from tiletune.tuner.measuring import Bench, Measurement, Measuring, Progress
from tiletune.tuner.recording import Outcomes, Recorder
from tiletune.tuner.settings import Settings
from tiletune.tuner.task import Task
from tiletune.tuner.together import Search
from tiletune.tuner.trial_log import StoredLog
from tiletune.tuner.trials import Cancelled, DeviceDown, NothingWorks, WorkersLost
from tiletune.tuner.workers import Workers

_DOWN = "the device seems to be down"
_STOPPED = "stopped early, since more trials are unlikely to pay. Tuned alone, a size uses them all"


class _Opened(NamedTuple):
    task: Task
    measuring: Measuring
    dependencies: Dependencies
    stored: Record | None
    """If it was made with what the job measures with."""
    served: Answer


class MeasuredJob:
    def __init__(
        self, recorder: Recorder, workers: Workers, builds: Builds, should_stop: Callable[[], bool]
    ) -> None:
        self._recorder, self._store = recorder, recorder.store
        self._workers, self._builds, self._should_stop = workers, builds, should_stop
        self.on_progress: Callable[[float, str], None] = lambda part, detail: None
        """Is told how many requests' worth of work is under way."""
        self._under_way: dict[Workload, float] = {}
        self._budgets: Mapping[Workload, Settings] = {}
        self._shares: Mapping[Workload, float] = {}
        self._obstacle: str | None = None
        self._gave_nothing = 0
        """Workloads in a row."""

    def run(self, tasks: Sequence[Task], requests: Sequence[Request]) -> Outcomes:
        spaces = {task.space.workload: task.space for task in tasks}
        self._shares = time_shares(requests, spaces)
        self._budgets = shared_budgets(requests, spaces, self._recorder.settings)
        try:
            for group in groups(tasks):
                with ExitStack() as stack:
                    yield from self._run_group(group, stack)
        except Cancelled:
            return

    def _run_group(self, group: Group, stack: ExitStack) -> Outcomes:
        bench, opened = Bench(self._should_stop), []
        for task in group.tasks:
            try:
                if self._obstacle:
                    raise TuningError(f"not tried, since {self._obstacle}")
                if reason := self._pinned(task):
                    yield from self._recorder.keep(task, reason)
                else:
                    opened.append(self._open(task, bench, stack))
            except (TuningError, InputError) as error:
                yield from self._failed(task, error)
        stops_early = group.has_kin or self._recorder.settings.stops_early
        due = [one for one in opened if not (stops_early and _had_stopped(one))]
        weights = [self._shares.get(one.task.space.workload, 1.0) for one in due]
        search, failure = Search([one.measuring for one in due], weights, stops_early), None
        try:
            search.run()
        except TuningError as error:
            failure = error
        for one in opened:
            try:
                if error_of_own := search.failed.get(one.measuring):
                    raise error_of_own
                if self._obstacle or (search.is_hopeless and not failure):
                    how_far = "finished" if one.measuring.best_us else "tried"
                    raise TuningError(f"not {how_far}, since {self._obstacle or _DOWN}")
                if failure is not None:
                    raise failure
                yield from self._decided(one, one.measuring in search.stopped_early)
            except (TuningError, InputError) as error:
                yield from self._failed(one.task, error)

    def _pinned(self, task: Task) -> str | None:
        self._store.writer().require()  # before the first trial is spent
        refile(self._store, task.space)
        stored = self._store.reader().held(task.subject).record
        if stored is None or not stored.pinned:
            return None
        return precedence.reason_to_keep(stored, task.space, "", False)

    def _open(self, task: Task, bench: Bench, stack: ExitStack) -> _Opened:
        space = task.space
        settings = self._budgets.get(space.workload, self._recorder.settings)
        dependencies = task.dependencies(settings)
        shipped.adopt(self._store, space)
        reader = self._store.reader()
        stored = reader.held(task.subject).record
        served = lookup(reader, space, task.aliases[0], neighbours=False)
        log = StoredLog(self._store, space, dependencies)
        rig = stack.enter_context(task.rig(settings, self._builds, self._workers))
        incumbent = served.config if served.evidence in ("measured", "imported") else None
        measuring = Measuring(bench, space, rig, log, settings, incumbent)
        measuring.on_trial = lambda progress: self._report(task, progress)
        is_current = stored is not None and dependencies.allows(stored.made_with)
        return _Opened(task, measuring, dependencies, stored if is_current else None, served)

    def _decided(self, opened: _Opened, is_early: bool) -> Outcomes:
        task, measuring, dependencies, stored, served = opened
        result, parts = measuring.decide(), dict(dependencies.parts)
        self._under_way.pop(task.space.workload, None)
        self._gave_nothing = 0
        is_served = served.evidence == "measured" and served.config == result.config
        if stored and is_served and not result.runs:
            if stored.made_with != parts:  # It learns the parts that it was stored without.
                self._recorder.offer(task, stored._replace(made_with=parts), "decided")
            return self._recorder.keep(task, "already measured")
        record = Record(
            task.subject,
            task.space.workload.size_fields,
            result.config,
            "measured",
            result.time_us,
            result.default_time_us,
            result.spread,
            strategy=_label(measuring, is_early or _had_stopped(opened)),
            trials=result.tried,
            made_with=parts,
            provenance=Provenance.here(),
        )
        self._recorder.offer(task, record, "decided")
        return self._recorder.outcomes(task, "tuned", _remarks(result, is_early))

    def _failed(self, task: Task, error: TuningError | InputError) -> Outcomes:
        if isinstance(error, Cancelled):
            raise error
        self._under_way.pop(task.space.workload, None)
        self._gave_nothing = self._gave_nothing + 1 if isinstance(error, NothingWorks) else 0
        if isinstance(error, DeviceDown) or self._gave_nothing > 1:
            self._obstacle = _DOWN
        elif isinstance(error, WorkersLost):
            self._obstacle = "the cluster has failed"
        return self._recorder.fail(task, str(error))

    def _report(self, task: Task, progress: Progress) -> None:
        self._under_way[task.space.workload] = progress.share * len(task.requests)
        self.on_progress(sum(self._under_way.values()), str(progress))


def _label(measuring: Measuring, is_early: bool) -> str:
    """It remembers an early stop, so that the same job run again searches no further."""
    name = measuring.settings.strategy or strategies.DEFAULT
    budget = f"{measuring.allowance} trials among {measuring.size} configs"
    return f"{name}, stopped early in {budget}" if is_early else name


def _had_stopped(opened: _Opened) -> bool:
    stored, tried = opened.stored, len(opened.measuring.drift.first_us)
    return bool(
        stored and (stored.strategy, stored.trials) == (_label(opened.measuring, True), tried)
    )


def _remarks(result: Measurement, is_early: bool) -> str | None:
    stop = _STOPPED if is_early else None
    failures = f"{result.failed} of {result.tried} configs failed" if result.failed else None
    culprits = (f"{pairs(one)} takes the device down, and is left out" for one in result.culprits)
    return "; ".join(filter(None, [stop, failures, *culprits])) or None
