"""What a tuning job shows: progress while it runs, and its results."""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from types import TracebackType
from typing import NamedTuple, Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tiletune.errors import plural
from tiletune.formats.request import Request
from tiletune.report import tables
from tiletune.report.profile import print_profiles
from tiletune.report.text import gain, microseconds, printable, wrapped
from tiletune.tuner.outcome import Outcome

_LOG_EVERY_S = 5.0
_PACE_OVER_S = 120.0
_HEAVIEST = 3


class JobProgress:
    """A bar on a terminal; elsewhere, a line every few seconds."""

    def __init__(self, total: int) -> None:
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.fields[count]}", markup=False),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=tables.console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
            speed_estimate_period=_PACE_OVER_S,
        )
        self._task = self._bar.add_task("", total=total, count=f"0/{total}")
        self._done, self._total, self._logged_at = 0.0, total, time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def reach(self, done: float, detail: str = "") -> None:
        self._done = max(self._done, done)
        self.show(detail)

    def show(self, detail: str) -> None:
        count, task = f"{int(self._done)}/{self._total}", self._bar.tasks[0]
        if (task.elapsed or 0) > _LOG_EVERY_S and (left_s := task.time_remaining):
            left = f"{left_s:.0f} s" if left_s < 100 else f"{left_s / 60:.0f} min"
            detail = "; ".join(filter(None, [detail, f"about {left} left"]))
        self._bar.update(
            self._task, completed=self._done, description=printable(detail), count=count
        )
        if self._bar.disable and time.monotonic() - self._logged_at > _LOG_EVERY_S:
            self._logged_at = time.monotonic()
            print(
                "; ".join(filter(None, [f"{count} workloads done", detail])),
                file=sys.stderr,
                flush=True,
            )


def print_job(outcomes: Sequence[Outcome]) -> None:
    single = {
        one.request.source if one.request.is_described else one.request.workload: (one, one.answer)
        for one in outcomes
        if one.answer is not None and one.request.point is None and one.request.profiled is None
    }
    tables.print_results([tables.outcome_result(*pair) for pair in single.values()])
    print_profiles(outcomes)
    print_ranges(outcomes)
    print_steps(outcomes)
    tables.print_summary(outcomes)


def print_ranges(outcomes: Sequence[Outcome]) -> None:
    ranges = defaultdict(list)
    for one in outcomes:
        if one.request.point is not None and one.answer is not None:
            ranges[one.request.point.label].append(one.answer)
    for label, answers in ranges.items():
        configs = len({tuple(answer.config.values()) for answer in answers})
        line = f"{label}: {plural(len(answers), 'size')}, {plural(configs, 'config')}"
        gains = [a.default_time_us / a.time_us for a in answers if a.time_us and a.default_time_us]
        if gains:
            kinds = " and ".join(sorted({str(answer.time_evidence) for answer in answers}))
            line += f"; gain {min(gains):.2f}x to {max(gains):.2f}x, {kinds}"
        print(wrapped(f"{line}. tiletune build makes its dispatch table.", rest="    "), end="\n\n")


class _Share(NamedTuple):
    """One layer's part of a step."""

    tuned_us: float
    default_us: float
    layer: str
    evidence: str


def print_steps(outcomes: Sequence[Outcome]) -> None:
    """A model's time per step, with each kernel weighted by how often it runs."""
    models: dict[str | None, dict[int, list[_Share]]] = defaultdict(lambda: defaultdict(list))
    for one in outcomes:
        use, answer = one.request.use, one.answer
        if use and answer and answer.time_us:
            times = answer.time_us, answer.default_time_us or answer.time_us
            tuned_us, default_us = (use.per_step * time_us for time_us in times)
            share = _Share(tuned_us, default_us, use.layer, str(answer.time_evidence))
            models[one.request.source][use.tokens].append(share)
    for source, steps in models.items():
        title = "Time per step on one rank, without communication or skipped and failed layers"
        print(wrapped(title if len(models) == 1 else f"{source}: {title}", rest="    "))
        columns = ["tokens", "default us", "tuned us", "gain", "evidence", "where the time goes"]
        rows = ([tokens, *_step_cells(shares)] for tokens, shares in steps.items())
        tables.print_table(columns, rows, numeric=",".join(columns[:4]))
        print()


def _step_cells(shares: Sequence[_Share]) -> list[str]:
    tuned_us = sum(share.tuned_us for share in shares)
    default_us = sum(share.default_us for share in shares)
    heaviest = sorted(shares, reverse=True)[:_HEAVIEST]
    return [
        microseconds(default_us),
        microseconds(tuned_us),
        gain(tuned_us, default_us),
        "\n".join(sorted({share.evidence for share in shares})),
        ", ".join(f"{share.layer} {share.tuned_us / tuned_us:.0%}" for share in heaviest),
    ]


def print_dry_run(outcomes: Sequence[Outcome]) -> None:
    print_profiles(outcomes)
    if requests := [one.request for one in outcomes if one.request.profiled is None]:
        print_requests(requests)


def print_requests(requests: Sequence[Request]) -> None:
    rows = []
    for request in requests:
        fault = f"skipped: {request.skipped}" if request.skipped else f"failed: {request.error}"
        use = request.use
        place = [use.tokens, use.layer, use.per_step] if use else ["", request.source or "", ""]
        rows.append([*place, request.workload or fault])
    columns = ["tokens", "from", "per step", "workload"]
    kept = [at for at in range(len(columns)) if any(row[at] for row in rows)]
    tables.print_table(
        [columns[at] for at in kept], ([row[at] for at in kept] for row in rows), "tokens,per step"
    )
