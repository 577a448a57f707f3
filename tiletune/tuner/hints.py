"""What a workload's search may know before its first trial."""

from collections.abc import Collection, Sequence

from tiletune.kernels.base import canonical_json
from tiletune.repository.records import Run, Subject
from tiletune.repository.rules.failures import sort_out
from tiletune.repository.rules.sizes import parted
from tiletune.tuner import placeholders
from tiletune.tuner.command_runner import Command
from tiletune.tuner.drift import Drift
from tiletune.tuner.measuring import Measuring
from tiletune.tuner.strategies import Hints, Origin


def hints_for(member: Measuring, together: Collection[Subject]) -> Hints:
    """The runs of the workloads in `together` reach it in another way."""
    space, work = member.space, member.space.workload
    own = Subject.of(work, space.device.name)
    runs = [r for r in member.log.earlier_runs() if r.subject == own or r.subject not in together]
    times = (Drift(sort_out(run.trials).trials).first_us for run in runs)
    return Hints(
        space.model.predict(member.configs) if space.model else None,
        [[(space.completed(dict(key)), time_us) for key, time_us in one.items()] for one in times],
        parted(own, work.size_fields)[0],
        [_origin(run, own, work.size_fields) for run in runs],
        _may_share_builds(member),
    )


def _origin(run: Run, own: Subject, size_fields: Sequence[str]) -> Origin:
    sizes, family = parted(own, size_fields)
    if run.subject == own:
        return Origin(sizes, "older sources")
    stored = run.subject.fields
    if not all(isinstance(stored.get(name), int | tuple) for name in size_fields):
        return Origin(sizes, run.subject.workload)
    their_sizes, their_family = parted(run.subject, size_fields)
    is_alike = (run.subject.device, their_family) == (own.device, family)
    setting = "" if is_alike else canonical_json([run.subject.device, their_family])
    return Origin(their_sizes if len(their_sizes) == len(sizes) else sizes, setting)


def _may_share_builds(member: Measuring) -> bool:
    step = member.rig.builder and member.rig.builder.step
    told = {"header", "plan", *member.space.workload.size_fields}
    return isinstance(step, Command) and told.isdisjoint(placeholders.names_in(step.arguments))
