"""How far a long job is, and how long it has left."""

import sys
import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tiletune.report.text import printable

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
            console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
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
