"""Tables for the terminal."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tiletune.errors import plural
from tiletune.kernels.fields import pairs, text
from tiletune.report.text import gain, microseconds, printable, wrapped
from tiletune.repository.answer import Answer
from tiletune.repository.listing import Listed
from tiletune.tuner.outcome import Outcome

# Parameters get a column each while their names leave room for the rest in 80 columns.
_PARAMETER_ROOM = 40
_REASONS_NAMED = 12
_LEAST_FOLDED = 10


class Result(NamedTuple):
    """A row of a result table."""

    kernel: str
    device: str
    words: Sequence[str]
    """What tells it from others. Words that all rows share move to the title."""
    config: Mapping[str, Any]
    time_us: float | None
    default_time_us: float | None
    evidence: str


def console(stderr: bool = False) -> Console:
    return Console(
        file=sys.stderr if stderr else sys.stdout, markup=False, emoji=False, highlight=False
    )


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: str = ""
) -> None:
    """`numeric` lists, with commas, the columns to align right."""
    right = numeric.split(",")
    table = Table(
        *(
            Column(Text(printable(name)), justify="right", no_wrap=True)
            if name in right
            else Column(Text(printable(name)), overflow="fold", no_wrap=name == "evidence")
            for name in columns
        ),
        box=None,
        pad_edge=False,
        collapse_padding=True,
        padding=(0, 1),
    )
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    for row in cells:
        table.add_row(*map(Text, row))
    # Too narrow a terminal may wrap the lines itself; rich would cut digits off the numbers.
    widths = (
        _least_width(*pair)
        for pair in zip(table.columns, zip(columns, *cells, strict=True), strict=True)
    )
    screen = console()
    screen.width = max(screen.width, sum(widths) + len(columns))
    screen.print(table)


def _least_width(column: Column, cells: Sequence[str]) -> int:
    widest = max(cell_len(line) for cell in cells for line in cell.split("\n"))
    return widest if column.no_wrap else min(widest, _LEAST_FOLDED)


def print_results(results: Sequence[Result], keep_order: bool = False) -> None:
    """A table for each kernel and device, or with `keep_order` for each run of them."""

    def group(result: Result) -> tuple[str, str, str | None]:
        # A kernel's paths have unlike parameters. Its loop nests differ only in how many.
        return result.kernel, result.device, next(reversed(list(result.config)), None)

    order = {name: at for at, name in enumerate(dict.fromkeys(map(group, results)))}
    ordered = results if keep_order else sorted(results, key=lambda result: order[group(result)])
    for (kernel, device, _), rows in groupby(ordered, key=group):
        _print_group(kernel, device, list(rows))
    if any(result.evidence.startswith("imported") and result.time_us for result in results):
        print(wrapped("The times of imported configs are predicted."))


def outcome_result(outcome: Outcome, answer: Answer) -> Result:
    request = outcome.request
    words = answer.workload.arguments()
    if request.is_described:
        words = [Path(str(request.source)).name, *request.arguments()[1:]]
    elif request.use is not None:
        words = [f"{request.use.layer}:", *words]
    evidence = "default" if answer.match == "default" else str(answer.evidence)
    return Result(
        answer.workload.kernel,
        answer.device,
        words,
        answer.config,
        answer.time_us,
        answer.default_time_us,
        _marked(evidence, answer.pinned, answer.changed),
    )


def listed_result(listed: Listed) -> Result:
    record = listed.record
    words = listed.space.workload.arguments() if listed.space else pairs(listed.fields).split()
    layers = ", ".join(dict.fromkeys(use.layer for use in record.uses))
    return Result(
        record.subject.kernel,
        record.subject.device,
        [f"{layers}:", *words] if layers else words,
        listed.config,
        record.time_us,
        record.default_time_us,
        _marked(record.evidence, record.pinned, listed.changed or ()),
    )


def print_summary(outcomes: Sequence[Outcome]) -> None:
    """What was tuned, kept, skipped and failed, each with its reason."""
    by_reason: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for outcome in outcomes:
        if outcome.request.profiled and outcome.status == "skipped":
            continue  # its profile's table has said why
        notes = outcome.answer.notes if outcome.answer else ()
        # A model's summary names its skipped layers, and has too many to name those that it kept.
        is_told = outcome.request.use and outcome.status in ("skipped", "kept")
        for reason in filter(None, (None if is_told else outcome.reason, *notes)):
            by_reason[str(outcome.status), reason][_short_label(outcome)] = None
    for (status, reason), labels in sorted(by_reason.items(), key=lambda item: item[0][0]):
        print(wrapped(reason, f"{status}: ", "    "))
        shown = list(labels)[: None if status != "kept" else _REASONS_NAMED]
        for label in shown if len(outcomes) > 1 else ():
            print(wrapped(label, "  - "))
        if len(labels) > len(shown):
            print(f"  - and {len(labels) - len(shown)} more")
    counts = Counter(outcome.status for outcome in outcomes)
    tally = ", ".join(f"{counts[name]} {name}" for name in ("tuned", "kept", "skipped", "failed"))
    print(f"{plural(len(outcomes), 'workload')}: {tally}")


def _short_label(outcome: Outcome) -> str:
    request = outcome.request
    return request.point.label if request.point else request.label


def _marked(evidence: str, pinned: bool, changed: Sequence[str]) -> str:
    return "\n".join([evidence, *["pinned"] * pinned, *(f"stale: {part}" for part in changed)])


def _print_group(kernel: str, device: str, rows: list[Result]) -> None:
    configs = sorted((row.config for row in rows), key=len, reverse=True)
    parameters = list(dict.fromkeys(name for config in configs for name in config))
    shared = [word for word in rows[0].words if all(word in row.words for row in rows)]
    shared = [word for word in shared if not word.endswith(":")]  # a layer's name stays in its row
    print(wrapped(" ".join([kernel, *shared, "on", device]), rest="    "))
    apart = sum(len(name) + 1 for name in parameters) <= _PARAMETER_ROOM
    config_columns = parameters if apart else ["config"]
    names = [" ".join(word for word in row.words if word not in shared) or "-" for row in rows]
    named = set(names) != {"-"}
    print_table(
        [*["workload"] * named, *config_columns, "time us", "gain", "evidence"],
        (
            [
                *[name] * named,
                *(
                    [text(row.config.get(one, "-")) for one in parameters]
                    if apart
                    else [pairs(row.config)]
                ),
                microseconds(row.time_us),
                gain(row.time_us, row.default_time_us),
                row.evidence,
            ]
            for name, row in zip(names, rows, strict=True)
        ),
        numeric=",".join([*(parameters if apart else ()), "time us", "gain"]),
    )
    print()
