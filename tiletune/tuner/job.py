"""A tuning job: decide what each workload needs, get it, and store each result as it comes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from tiletune.devices.base import Device
from tiletune.errors import InputError, TuningError
from tiletune.formats.akg import dims
from tiletune.formats.akg.key import Key
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Runner, Space
from tiletune.repository import precedence
from tiletune.repository.answer import Answer, space_of
from tiletune.repository.imported import Imported, interpret
from tiletune.repository.lookup import lookup
from tiletune.repository.precedence import built_with
from tiletune.repository.records import EXACT, KeyLink, Record, Subject
from tiletune.repository.store import Store
from tiletune.repository.trial_log import StoredLog
from tiletune.tuner import measuring, strategies
from tiletune.tuner.budget import shared_budgets
from tiletune.tuner.command_runner import command_runner
from tiletune.tuner.outcome import Outcome, Status, open_space
from tiletune.tuner.predicting import predict_best, strategy_label
from tiletune.tuner.settings import Settings
from tiletune.tuner.trials import Cancelled, DeviceDown, NothingWorks
from tiletune.tuner.workers import Workers


class _Task(NamedTuple):
    """One distinct workload, with the positions of the requests that ask for it."""

    space: Space
    positions: list[int]
    runner: Runner | None
    """The user's command or function."""

    @property
    def is_measured(self) -> bool:
        return self.runner is not None or self.space.code is not None


class Job:
    """Making one checks the settings against the workloads, and stores nothing."""

    after_interrupt = "What had finished is stored; the same command resumes."

    def __init__(
        self, store: Store, device: Device, requests: Sequence[Request], settings: Settings
    ) -> None:
        self.store, self.device, self.requests, self.settings = store, device, requests, settings
        self.on_trial: Callable[[Workload, measuring.Progress], None] = lambda work, progress: None
        self.should_stop: Callable[[], bool] = lambda: False
        self._unfit: dict[int, Outcome] = {}
        positions: dict[Workload, list[int]] = defaultdict(list)
        self._spaces: dict[Workload, Space] = {}
        for position, request in enumerate(requests):
            opened = open_space(request, device)
            if isinstance(opened, Outcome):
                self._unfit[position] = opened
            else:
                self._spaces.setdefault(opened.workload, opened)
                positions[opened.workload].append(position)
        self._tasks = [self._task(space, positions[work]) for work, space in self._spaces.items()]

    @property
    def is_measured(self) -> bool:
        return any(task.is_measured for task in self._tasks)

    def run(self, workers: Workers | None = None) -> Iterator[tuple[int, Outcome]]:
        """Each request's position and outcome, once its result is stored."""
        workers = workers or Workers()
        yield from self._unfit.items()
        to_predict: list[_Task] = []
        to_measure: list[_Task] = []
        for task in self._tasks:
            if reason := self._reason_to_keep(task):
                yield from self._finish(task, "kept", reason)
            else:
                (to_measure if task.is_measured else to_predict).append(task)
        search = partial(_predict, device=self.device, settings=self._without_measure())
        results = workers.map(search, [task.space.workload for task in to_predict])
        for task, result in zip(to_predict, results, strict=True):
            if self.should_stop():
                return
            yield from self._store_prediction(task, result)
        if to_measure:
            yield from self._measure_all(to_measure, workers)

    def _measure_all(self, tasks: list[_Task], workers: Workers) -> Iterator[tuple[int, Outcome]]:
        budgets = shared_budgets(self.requests, self._spaces, self.settings)
        is_down = last_gave_nothing = False
        for task in tasks:
            if is_down:
                yield from self._fail(task, "not tried, since the device seems to be down")
                continue
            try:
                yield from self._measure(task, budgets.get(task.space.workload), workers)
                last_gave_nothing = False
            except Cancelled:
                return
            except (TuningError, InputError) as error:
                gave_nothing = isinstance(error, NothingWorks)
                is_down = isinstance(error, DeviceDown) or (gave_nothing and last_gave_nothing)
                last_gave_nothing = gave_nothing
                yield from self._fail(task, str(error))

    def _task(self, space: Space, positions: list[int]) -> _Task:
        measure, timeout_s = self.settings.measure, self.settings.timeout_s
        runner = measure if callable(measure) else command_runner(space, measure, timeout_s)
        task = _Task(space, positions, runner)
        name = f"{space.workload.kernel} on {space.device.name}"
        if not task.is_measured and space.model is None:
            raise InputError(f"{name} has no cost model and no measure command. Give --measure")
        if task.is_measured and self.settings.strategy == EXACT:
            raise InputError(
                f"{name} is tuned by measuring, and the strategy exact needs a cost model. "
                f"Allowed: {', '.join(strategies.NAMES)}"
            )
        return task

    def _without_measure(self) -> Settings:
        given = self.settings
        return Settings(given.strategy, given.trials, given.time_limit_s, given.seed)

    def _reason_to_keep(self, task: _Task) -> str | None:
        record = self._record(task)
        refusal = record and task.space.refusal(record.config)
        if record is not None and record.pinned:
            return f"pinned, though illegal here ({refusal})" if refusal else "pinned"
        if task.is_measured:
            return None  # its trials show what is left to measure
        if record is not None and record.evidence != "predicted" and not self._gives_way(record):
            if not refusal:
                stale = precedence.is_stale(record, task.space)
                return f"{record.evidence}{', and stale: measure it again' if stale else ''}"
            if not self.settings.replace:
                return f"{record.evidence}, though illegal here ({refusal}); see --replace"
        if self.settings.replace:
            return None
        is_fresh = record and not refusal and not precedence.is_stale(record, task.space)
        if record and is_fresh and record.strategy in (EXACT, strategy_label(self.settings)):
            return "already tuned"
        seeded = (self._imported(task, self.requests[at].akg_key) for at in task.positions)
        if all(one is not None and one.config is not None for one in seeded):
            return "imported; --replace overrides it"
        return None

    def _gives_way(self, record: Record) -> bool:
        return self.settings.replace and record.evidence == "imported" and not record.pinned

    def _store_prediction(self, task: _Task, result: Record | str) -> Iterator[tuple[int, Outcome]]:
        if isinstance(result, str):
            return self._fail(task, result)

        def wins(new: Record, stored: Record) -> bool:
            return self._gives_way(stored) or precedence.wins(new, stored, task.space)

        self.store.writer().put(result, wins, self._links(task))
        if self._record(task) == result:
            return self._outcomes(task, "tuned", None)
        return self._outcomes(task, "kept", "this search found nothing better")

    def _measure(
        self, task: _Task, budget: Settings | None, workers: Workers
    ) -> Iterator[tuple[int, Outcome]]:
        space, settings = task.space, budget or self.settings
        stored = lookup(self.store, space, self.requests[task.positions[0]].akg_key, False)
        command = settings.measure if isinstance(settings.measure, str) else None
        strategy = settings.strategy or strategies.DEFAULT
        self.store.writer()  # find a read-only repository before the first trial is spent
        pool = workers.pool(self.device)
        with _opened_runner(task, settings.timeout_s, travels=pool is not None) as runner:
            result = measuring.measure(
                space,
                runner,
                StoredLog(self.store, space, command),
                measuring.Search(strategy, settings.trials, settings.time_limit_s, settings.seed),
                incumbent=stored.config if stored.evidence in ("measured", "imported") else None,
                progress=partial(self.on_trial, space.workload),
                should_stop=self.should_stop,
                pool=pool,
            )
        is_stored = stored.evidence == "measured" and stored.config == result.config
        if is_stored and not result.runs and not stored.stale:
            return self._finish(task, "kept", "already measured")
        record = Record(
            self._subject(task),
            space.workload.size_fields,
            result.config,
            "measured",
            result.time_us,
            result.default_time_us,
            result.spread,
            strategy=strategy,
            trials=result.tried,
            made_with=built_with(space),
        )
        # The stored config ran in the same rounds, so the noise has been allowed for.
        self.store.writer().put(record, lambda new, old: not old.pinned, self._links(task))
        failures = f"{result.failed} of {result.tried} configs failed" if result.failed else None
        return self._outcomes(task, "tuned", failures)

    def _finish(self, task: _Task, status: Status, reason: str) -> Iterator[tuple[int, Outcome]]:
        """A record that is kept still learns the keys that it was asked for under."""
        if self._record(task) is not None:
            known = {link.key: link for link in self.store.key_links(self._subject(task))}
            if new := [link for link in self._links(task) if link.key not in known]:
                self.store.writer().link(new)
        return self._outcomes(task, status, reason)

    def _outcomes(
        self, task: _Task, status: Status, reason: str | None
    ) -> Iterator[tuple[int, Outcome]]:
        for position in task.positions:
            request = self.requests[position]
            answer = lookup(self.store, task.space, request.akg_key, neighbours=False)
            yield position, settled(request, answer, status, reason)

    def _fail(self, task: _Task, reason: str) -> Iterator[tuple[int, Outcome]]:
        for position in task.positions:
            yield (
                position,
                Outcome(self.requests[position], self.device.name, None, "failed", reason),
            )

    def _links(self, task: _Task) -> list[KeyLink]:
        keys = {key for at in task.positions if (key := self.requests[at].akg_key)}
        links = []
        for key in sorted(keys) if self.device.target == "ascend" else ():
            replaced = self._imported(task, key) if self.settings.replace else None
            links.append(KeyLink(self._subject(task), key, replaced.dim if replaced else None))
        return links

    def _imported(self, task: _Task, key: Key | None) -> Imported | None:
        if key is None or not self.store.find(self._subject(task), key)[1]:
            return None
        return interpret(task.space, key, self.store.akg_contents(self.device.name, key).seeded)

    def _record(self, task: _Task) -> Record | None:
        return self.store.find(self._subject(task))[0]

    def _subject(self, task: _Task) -> Subject:
        return Subject.of(task.space.workload, self.device.name)


def settled(request: Request, answer: Answer, status: Status, reason: str | None) -> Outcome:
    """The outcome of a request whose workload has been dealt with."""
    if answer.evidence == "imported" and not answer.pinned:
        status, reason = "kept", "imported; --replace overrides it"
    elif request.description is not None and (fault := _no_dim(space_of(answer), answer.config)):
        reason = f"no dim will be exported: {fault}"
    return Outcome(request, answer.device, answer, status, reason)


def _opened_runner(task: _Task, timeout_s: float, travels: bool) -> AbstractContextManager[Runner]:
    if task.runner is not None:
        return nullcontext(task.runner)
    if travels:
        return nullcontext(
            partial(_measure_once, task.space.workload, task.space.device, timeout_s)
        )
    assert task.space.code
    return task.space.code.runner(timeout_s)


def _measure_once(work: Workload, device: Device, timeout_s: float, config: Config) -> float:
    """A device's own runner holds a process, so on a cluster each trial opens its own."""
    code = Space.of(work, device).code
    assert code
    with code.runner(timeout_s) as runner:
        return runner(config)


def _predict(work: Workload, device: Device, settings: Settings) -> Record | str:
    """A failure is a value, so that it does not end the other workloads' searches."""
    try:
        return predict_best(work, device, settings)
    except InputError as error:
        return str(error)


def _no_dim(space: Space, config: Config) -> str | None:
    try:
        dims.attrs_of(space, config)
    except InputError as error:
        return str(error)
    return None
