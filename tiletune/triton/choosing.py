"""Which config a new key gets: a stored one, a neighbour's, or the winner of a job."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from statistics import median
from typing import Any

from tiletune.errors import MissError, TuningError, unknown, warn
from tiletune.formats.request import Request
from tiletune.kernels.configs import ConfigKey, count, key_of
from tiletune.kernels.space import Space
from tiletune.repository.answer import Answer, predicted_answer, space_of
from tiletune.repository.interface import Reader, Repository, Source
from tiletune.repository.records import Contents, Miss, Subject
from tiletune.repository.rules.failures import failing
from tiletune.repository.rules.lookup import lookup
from tiletune.repository.spaces import Spaces
from tiletune.triton.launch import Launch
from tiletune.triton.shared import scratch, shared, turn
from tiletune.triton.trials import Ended, InterpretersTime, Trials
from tiletune.tuner.outcome import Outcome
from tiletune.tuner.settings import Settings

HANDFUL = 8
"""So many configs are all timed."""

_MODES = ("tune", "borrow", "fail")
_CLEAR_LEAD = 0.95


def on_miss() -> str:
    mode = os.environ.get("TILETUNE_ON_MISS", "").strip().lower() or "tune"
    if mode not in _MODES:
        raise unknown("TILETUNE_ON_MISS", mode, _MODES)
    return mode


def looked_up(space: Space) -> Answer:
    answer = shared().read(lambda source: _answer(source, space))
    if answer.notes and not answer.pinned and shared().read(lambda one: _is_pinned(one, space)):
        warn(f"{space.workload}: its pin is not used: {'; '.join(answer.notes)}")
    if (
        answer.notes and answer.match != "exact"
    ):  # Its winner has left the list, but not its trials.
        times_us = shared().read(lambda source: _history(source.reader(), space)[0])
        if worked := [key for key in times_us if times_us[key]]:
            best = min(worked, key=lambda key: median(times_us[key]))
            return dataclasses.replace(answer, config=space.completed(dict(best)))
    return answer


def missed(answer: Answer, details: Callable[[], dict[str, Any]]) -> None:
    """Logs a miss that is not tuned now, and raises `MissError` if the user asked for that."""
    repository = shared()
    repository.log(Miss(_subject(space_of(answer)), details=details()))
    if on_miss() == "fail" and repository.is_readable:
        raise MissError(
            f"{answer.workload} on {answer.device} has no record, and TILETUNE_ON_MISS is fail"
        )


def is_settled(source: Source, answer: Answer) -> bool:
    """Whether tuning has nothing to add. A list that only loses configs keeps its winner."""
    if answer.match != "exact" or answer.evidence != "measured" or answer.pinned:
        return answer.match == "exact"
    space = space_of(answer)
    times_us, most = _history(source.reader(), space)
    if answer.stale or not times_us:  # An export may come without trials.
        return not answer.stale
    size = count(space.configs())
    if size > most or len(times_us) < size <= HANDFUL:
        return False
    medians = {key: median(times) for key, times in times_us.items() if times}
    # A faster config may have left the list, and come back.
    return min(medians.values(), default=0) >= medians.get(key_of(answer.config), 0) * _CLEAR_LEAD


def tuned(launch: Launch, trials: Trials, known: Answer) -> Answer:
    """Where the repository takes no result, a record that it has is good enough."""
    repository, space = shared(), space_of(known)
    settings: Settings = launch.tuner.settings

    def in_turn(store: Repository) -> Answer:
        def is_done() -> bool:
            return is_settled(store, _answer(store, space))

        with turn(store, _subject(space), is_done) as is_ours:
            if is_ours:
                _warn_if_failed(run_job(store, launch, trials, settings))
        answer = _answer(store, space)
        if is_ours and answer.match == "exact":  # A capture may have logged it.
            store.writer().clear_misses([Miss(_subject(space))])
        return answer

    with suppress(InterpretersTime):
        is_blocked = repository.read(lambda one: _is_pinned(one, space))  # to a config not listed
        if answer := None if is_blocked else repository.write(in_turn):
            return answer
    if known.match == "exact":
        return known
    trials.is_stored = False
    with scratch() as store:
        sizes = space.workload.size_fields
        priors = repository.read(lambda one: one.reader().related_runs(_subject(space), sizes))
        store.writer().offer(Contents(runs=priors), Spaces({}))
        _warn_if_failed(run_job(store, launch, trials, settings))
        return _answer(store, space)


def run_job(
    store: Repository,
    launch: Launch,
    trials: Trials,
    settings: Settings,
    needs_output: bool = False,
) -> Outcome:
    """Raises what a hook or a launch raises, unless that only rules a config out."""
    from tiletune.tuner.job import Job

    tensors = trials.open()
    space = launch.space(trials, trials.reference)
    request = Request(space.workload)
    if trials.reference is None:
        return Outcome(request, space.device.name, None, "failed", "none of its configs can run")
    if needs_output and not tensors.has_outputs:
        reason = "it writes nothing with zeros as indices. Fill them in with tune_misses(prepare=)"
        return Outcome(request, space.device.name, None, "failed", reason)
    _forget_if_judged_by_another(store, space)
    job = Job(store, space.device, [request], _budgeted(settings, store.reader(), space))
    try:
        ((_, outcome),) = job.run()
    except Ended as ended:
        raise ended.error from None
    if trials.wrong:
        config, where = next(iter(trials.wrong.items()))
        warn(
            f"{space.workload}: {len(trials.wrong)} of its configs cannot win, since their output "
            f"differs from the first's. One is {config.kwargs}, in {where}. See tolerance="
        )
    return outcome


def _answer(source: Source, space: Space) -> Answer:
    try:
        return lookup(source.reader([(space, None)]), space, None)
    except TuningError:  # Every config has failed. Launching one shows why.
        return predicted_answer(space, space.default(), "default", None)


def _history(reader: Reader, space: Space) -> tuple[dict[ConfigKey, list[float]], int]:
    """The times of the listed configs that were tried, and the longest list that was tuned."""
    times_us: dict[ConfigKey, list[float]] = defaultdict(list)
    trials = [trial for run in reader.runs(_subject(space)) for trial in run.trials]
    for trial in trials:
        if space.refusal(config := space.completed(trial.config)) is None:
            key = key_of(config)
            times_us[key] = [*times_us[key], trial.time_us] if trial.time_us else []
    return times_us, max((trial.space_size for trial in trials), default=0)


def _budgeted(settings: Settings, reader: Reader, space: Space) -> Settings:
    """A handful that is untried is timed whole, also where it was added to a longer list."""
    size = count(space.configs())
    if settings.trials:
        return settings
    if size - len(_history(reader, space)[0]) > HANDFUL:
        return dataclasses.replace(settings, stops_early=True)
    return dataclasses.replace(settings, strategy="random", trials=max(size, 2 * HANDFUL))


def _forget_if_judged_by_another(store: Repository, space: Space) -> None:
    """If today's first config once failed, the trials were held against a wrong one, or made in
    conditions that have passed."""
    failed = failing(store.reader().runs(_subject(space)))
    has_failed = any(space.completed(dict(key)) == space.default() for key in failed)
    if has_failed and not _is_pinned(store, space):
        store.writer().forget([_subject(space)])


def _is_pinned(source: Source, space: Space) -> bool:
    record = source.reader().held(_subject(space)).record
    return record is not None and record.pinned


def _warn_if_failed(outcome: Outcome) -> None:
    if outcome.status == "failed":
        warn(f"{outcome.request.label} was not tuned: {outcome.reason}")


def _subject(space: Space) -> Subject:
    return Subject.of(space.workload, space.device.name)
