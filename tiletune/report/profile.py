"""A profile's workloads, in order of total time, beside what the profile measured."""

from collections import defaultdict
from collections.abc import Sequence

from tiletune.formats.request import Profiled
from tiletune.report import tables
from tiletune.report.text import gain, microseconds, wrapped
from tiletune.repository.answer import Answer
from tiletune.tuner.outcome import Outcome

_Row = tuple[Profiled, Outcome]
_MEASURED = ("share", "runs", "measured us")
_TUNED = ("tuned us", "gain", "evidence")
_NUMERIC = ",".join((*_MEASURED, "tuned us"))


def print_profiles(outcomes: Sequence[Outcome]) -> None:
    profiles: dict[tuple[str | None, str], list[_Row]] = defaultdict(list)
    for one in outcomes:
        if one.request.profiled:
            profiles[one.request.source, one.device].append((one.request.profiled, one))
    for (source, device), rows in profiles.items():
        title = f"{source} on {device}, by total time. A measured time is the median of its runs."
        print(wrapped(title, rest="    "))
        _print_workloads([row for row in rows if row[1].status != "skipped"])
        _print_skipped([row for row in rows if row[1].status == "skipped"])


def _print_workloads(rows: Sequence[_Row]) -> None:
    tuned = _TUNED if any(one.answer for _, one in rows) else ()
    if rows:
        tables.print_table(
            [*_MEASURED, *tuned, "workload"],
            (
                [*_measured(profiled), *(_tuned(one.answer) if tuned else ()), one.request.label]
                for profiled, one in rows
            ),
            _NUMERIC,
        )
    print()


def _print_skipped(rows: Sequence[_Row]) -> None:
    if not rows:
        return
    print(f"Skipped, {sum(profiled.share for profiled, _ in rows):.1%} of the measured time")
    tables.print_table(
        [*_MEASURED, "operator", "why"],
        ([*_measured(profiled), one.request.label, one.reason] for profiled, one in rows),
        _NUMERIC,
        prose=True,
    )
    print()


def _measured(profiled: Profiled) -> list[object]:
    return [f"{profiled.share:.1%}", profiled.launches, microseconds(profiled.median_us)]


def _tuned(answer: Answer | None) -> list[str]:
    """A gain compares two times of one kind, so never a prediction with the profile."""
    if answer is None or answer.time_us is None:
        return ["-"] * len(_TUNED)
    if answer.stock_time_us and answer.time_evidence == "predicted":
        over = f"{gain(answer.time_us, answer.stock_time_us)} stock"
    else:
        over = f"{gain(answer.time_us, answer.default_time_us)} default"
    return [microseconds(answer.time_us), over, str(answer.time_evidence)]
