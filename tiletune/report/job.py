"""What a tuning job shows: progress while it runs, and its results."""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tiletune.errors import plural
from tiletune.formats.request import Request
from tiletune.report import tables
from tiletune.report.profile import print_profiles
from tiletune.report.steps import print_models
from tiletune.report.text import printable, wrapped
from tiletune.tuner.outcome import Outcome

_LOG_EVERY_S = 5.0
_PACE_OVER_S = 120.0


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
        if one.answer and not (one.request.point or one.request.profiled or one.request.use)
    }
    tables.print_results([tables.outcome_result(*pair) for pair in single.values()])
    print_profiles(outcomes)
    print_ranges(outcomes)
    print_models(outcomes)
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


def print_dry_run(outcomes: Sequence[Outcome]) -> None:
    print_profiles(outcomes)
    if requests := [one.request for one in outcomes if one.request.profiled is None]:
        print_requests(requests)


def print_requests(requests: Sequence[Request]) -> None:
    rows = []
    for request in requests:
        fault = f"skipped: {request.skipped}" if request.skipped else f"failed: {request.error}"
        use = request.use
        place = ["", request.source or "", ""]
        if use is not None:
            place = [f"{use.phase} {use.tokens}", use.layer, str(use.per_step)]
        rows.append([*place, request.workload or fault])
    columns = ["step", "from", "per step", "workload"]
    kept = [at for at in range(len(columns)) if any(row[at] for row in rows)]
    tables.print_table(
        [columns[at] for at in kept], ([row[at] for at in kept] for row in rows), "per step"
    )
