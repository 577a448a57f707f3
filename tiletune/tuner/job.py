"""A tuning job: decide what each workload needs, get it, and store each result as it comes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tiletune.devices.base import Device
from tiletune.errors import InputError, TuningError
from tiletune.formats.request import Request
from tiletune.kernels.base import Workload
from tiletune.kernels.fields import pairs
from tiletune.kernels.space import Space
from tiletune.repository.filing import predicted_record, refile
from tiletune.repository.interface import Offer, Reader, Repository
from tiletune.repository.records import EXACT, Contents, KeyLink, Provenance, Record
from tiletune.repository.rules import precedence, staleness
from tiletune.repository.rules.lookup import lookup
from tiletune.repository.spaces import Spaces
from tiletune.tuner import measuring, shipped, strategies
from tiletune.tuner.budget import shared_budgets
from tiletune.tuner.building import Builds, open_builds
from tiletune.tuner.outcome import Outcome, Status, open_space, settled
from tiletune.tuner.predicting import predict_best, strategy_label
from tiletune.tuner.retiming import retime
from tiletune.tuner.settings import Settings
from tiletune.tuner.task import Task
from tiletune.tuner.trial_log import StoredLog
from tiletune.tuner.trials import Cancelled, DeviceDown, NothingWorks, WorkersLost
from tiletune.tuner.workers import Workers

Outcomes = Iterator[tuple[int, Outcome]]
"""Each with the position of its request."""


class Job:
    """Making one checks the settings against the workloads, and stores nothing."""

    after_interrupt = "What had finished is stored; the same command resumes."

    def __init__(
        self, store: Repository, device: Device, requests: Sequence[Request], settings: Settings
    ) -> None:
        self.store, self.device, self.requests, self.settings = store, device, requests, settings
        self.on_progress: Callable[[float, str], None] = lambda done, detail: None
        """Is told how many requests are done, with a part of one under way, and what goes on."""
        self._done = 0
        self.should_stop: Callable[[], bool] = lambda: False
        self._unfit: dict[int, Outcome] = {}
        self._spaces: dict[Workload, Space] = {}
        asking: dict[Workload, dict[int, Request]] = defaultdict(dict)
        for position, request in enumerate(requests):
            opened = open_space(request, device)
            if isinstance(opened, Outcome):
                self._unfit[position] = opened
            else:
                self._spaces.setdefault(opened.workload, opened)
                asking[opened.workload][position] = request
        self._tasks = [Task.of(one, asking[work], settings) for work, one in self._spaces.items()]
        for task in self._tasks:
            if task.is_measured and settings.strategy == EXACT:
                raise InputError(
                    f"{task.space.workload.kernel} on {device.name} is tuned by measuring, and the "
                    f"strategy exact needs a cost model. Allowed: {', '.join(strategies.NAMES)}"
                )

    @property
    def is_measured(self) -> bool:
        return any(task.is_measured for task in self._tasks)

    def run(self, workers: Workers | None = None) -> Outcomes:
        """Each outcome comes once its result is stored."""
        for ended in self._run(workers or Workers()):
            self._done += 1
            yield ended

    def _run(self, workers: Workers) -> Outcomes:
        yield from self._unfit.items()
        to_predict = []
        for task in self._tasks:
            if not task.is_measured and (reason := self._reason_to_keep(task)):
                yield from self._keep(task, reason)
            elif not task.is_measured:
                to_predict.append(task)
        given = self.settings
        settings = Settings(given.strategy, given.trials, given.time_limit_s, given.seed)
        search = partial(_predict, device=self.device, settings=settings)
        results = workers.map(search, [task.space.workload for task in to_predict])
        for task, result in zip(to_predict, results, strict=True):
            if self.should_stop():
                return
            yield from self._store_prediction(task, result)
        if measured := [task for task in self._tasks if task.is_measured]:
            elsewhere = workers.builders(self.device)
            with open_builds(elsewhere[0] if elsewhere else None) as builds:
                yield from self._measure_all(measured, workers, builds)

    def _reason_to_keep(self, task: Task) -> str | None:
        reader, replace = self.store.reader(), self.settings.replace
        if record := reader.held(task.subject).record:
            label = strategy_label(self.settings)
            if reason := precedence.reason_to_keep(record, task.space, label, replace):
                return reason
        answers = (lookup(reader, task.space, alias, neighbours=False) for alias in task.aliases)
        if not replace and all(task.aliases) and all(a.evidence == "imported" for a in answers):
            return "imported; --replace overrides it"
        return None

    def _store_prediction(self, task: Task, result: Record | str) -> Outcomes:
        if isinstance(result, str):
            return self._fail(task, result)
        terms: Offer = "override" if self.settings.replace else "merge"
        held = self.store.reader().held(task.subject).record if any(task.aliases) else None
        if held and held.evidence == "predicted" and not precedence.is_legal(held, task.space):
            terms = "measured"  # Though faster, it is for a kernel that the alias's compiler lacks.
        stored = self._offer(task, result, terms)
        if stored is not None and stored._replace(uses=()) == result:
            return self._outcomes(task, "tuned", None)
        return self._outcomes(task, "kept", "this search found nothing better")

    def _measure_all(self, tasks: list[Task], workers: Workers, builds: Builds) -> Outcomes:
        budgets = shared_budgets(self.requests, self._spaces, self.settings)
        obstacle, last_gave_nothing = None, False
        for task in tasks:
            if obstacle:
                yield from self._fail(task, f"not tried, since {obstacle}")
                continue
            try:
                settings = budgets.get(task.space.workload, self.settings)
                yield from self._measure(task, settings, workers, builds)
                last_gave_nothing = False
            except Cancelled:
                return
            except (TuningError, InputError) as error:
                gave_nothing = isinstance(error, NothingWorks)
                if isinstance(error, DeviceDown) or (gave_nothing and last_gave_nothing):
                    obstacle = "the device seems to be down"
                elif isinstance(error, WorkersLost):
                    obstacle = "the cluster has failed"
                last_gave_nothing = gave_nothing
                yield from self._fail(task, str(error))

    def _measure(
        self, task: Task, settings: Settings, workers: Workers, builds: Builds
    ) -> Outcomes:
        space = task.space
        self.store.writer().require()  # before the first trial is spent
        refile(self.store, space)
        reader = self.store.reader()
        stored = reader.held(task.subject).record
        if stored is not None and stored.pinned:
            return self._keep(task, str(precedence.reason_to_keep(stored, space, "", False)))
        dependencies = task.dependencies(settings)
        shipped.adopt(self.store, space)
        served = lookup(self.store.reader(), space, task.aliases[0], neighbours=False)
        log = StoredLog(self.store, space, dependencies)
        with task.rig(settings, builds, workers) as rig:
            result = measuring.measure(
                space,
                rig,
                log,
                settings,
                incumbent=served.config if served.evidence in ("measured", "imported") else None,
                progress=lambda progress: self.on_progress(
                    self._done + progress.share * len(task.requests), str(progress)
                ),
                should_stop=self.should_stop,
            )
        parts = dict(dependencies.parts)
        is_served = served.evidence == "measured" and served.config == result.config
        if stored and is_served and not result.runs and dependencies.allows(stored.made_with):
            if stored.made_with != parts:  # It learns the parts that it was stored without.
                self._offer(task, stored._replace(made_with=parts), "measured")
            return self._keep(task, "already measured")
        record = Record(
            task.subject,
            space.workload.size_fields,
            result.config,
            "measured",
            result.time_us,
            result.default_time_us,
            result.spread,
            strategy=settings.strategy or strategies.DEFAULT,
            trials=result.tried,
            made_with=parts,
            provenance=Provenance.here(),
        )
        self._offer(task, record, "measured")
        remarks = [f"{result.failed} of {result.tried} configs failed"] * bool(result.failed)
        remarks += [
            f"{pairs(one)} takes the device down, and is left out" for one in result.culprits
        ]
        return self._outcomes(task, "tuned", "; ".join(remarks) or None)

    def _keep(self, task: Task, reason: str) -> Outcomes:
        """A record that is kept still learns its new uses and aliases, and a pin its new time."""
        reader = self.store.reader()
        if (stored := reader.held(task.subject).record) is None:
            return self._outcomes(task, "kept", reason)
        uses = {request.use for request in task.requests.values() if request.use}
        links = self._links(task, reader)
        known = {
            one[:2] for link in links for one in reader.under_key(self.device.name, link.key).links
        }
        if stored.pinned and (renewed := self._renewed_pin(task, stored)):
            self._offer(task, renewed, "pin")
        elif not (uses <= set(stored.uses) and known >= {link[:2] for link in links}):
            self._offer(task, stored, "merge")
        return self._outcomes(task, "kept", reason)

    def _renewed_pin(self, task: Task, pin: Record) -> Record | None:
        """A stale pin keeps its config, and is timed again in the way that it was."""
        space, config = task.space, task.space.completed(pin.config)
        if space.refusal(config) or not staleness.changed(pin, space):
            return None
        if pin.evidence == "predicted":
            return predicted_record(space, config)._replace(
                pinned=True, provenance=pin.provenance or Provenance.here()
            )
        if not task.is_measured:
            return None
        dependencies = task.dependencies(self.settings)
        time_us, default_us, spread = retime(task, config, self.settings)
        dependencies.drop_outputs()
        timed = pin._replace(time_us=time_us, default_time_us=default_us, spread=spread)
        return timed._replace(made_with=dependencies.parts, provenance=Provenance.here())

    def _offer(self, task: Task, record: Record, terms: Offer) -> Record | None:
        """Gives the record that the workload is left with."""
        uses = tuple(request.use for request in task.requests.values() if request.use)
        contents = Contents([record._replace(uses=uses)], self._links(task, self.store.reader()))
        self.store.writer().offer(contents, Spaces.like(task.space), terms)
        return self.store.reader().held(task.subject).record

    def _links(self, task: Task, reader: Reader) -> list[KeyLink]:
        links = []
        for key, alias in {one.key: one for one in task.aliases if one}.items():
            if alias.applies_to(self.device):
                seeded = (
                    reader.under_key(self.device.name, key).seeded if self.settings.replace else ()
                )
                replaced = alias.imported(task.space, seeded) if seeded else None
                links.append(KeyLink(task.subject, key, replaced.dim if replaced else None))
        return links

    def _outcomes(self, task: Task, status: Status, reason: str | None) -> Outcomes:
        reader = self.store.reader()
        for position, request in task.requests.items():
            answer = lookup(reader, task.space, request.alias, neighbours=False)
            yield position, settled(request, answer, status, reason)

    def _fail(self, task: Task, reason: str) -> Outcomes:
        for position, request in task.requests.items():
            yield position, Outcome(request, self.device.name, None, "failed", reason)


def _predict(work: Workload, device: Device, settings: Settings) -> Record | str:
    """A failure is a value, so that it does not end the other workloads' searches."""
    try:
        return predict_best(work, device, settings)
    except InputError as error:
        return str(error)
