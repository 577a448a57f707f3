"""The HTML report: one page that holds its own scripts, and so works offline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from tiletune.kernels.fields import pairs
from tiletune.report.charts import charts
from tiletune.report.text import gain, microseconds, printable
from tiletune.repository.listing import Listed, Selection, select
from tiletune.repository.records import Contents, Record, Run, Subject, Trial
from tiletune.repository.spaces import Spaces

MOST_RECORDS = 2000


def render(
    contents: Contents, spaces: Spaces, extra_html: str = "", most: int = MOST_RECORDS
) -> str:
    """Shows up to `most` records. `extra_html` is trusted, and goes above them."""
    shown = sorted(contents.records, key=_interest, reverse=True)[:most]
    listed = select(contents._replace(records=shown), Selection(), spaces, "time")
    runs: dict[Subject, list[Run]] = defaultdict(list)
    for run in contents.runs:
        runs[run.subject].append(run)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        rows=list(map(_row, listed)),
        charts=[charts(one, _trials_of(one, runs)) for one in listed],
        total=len(contents.records),
        evidence=sorted(Counter(record.evidence for record in contents.records).items()),
        seeded=len(contents.seeded),
        extra_html=extra_html,
        plotly=get_plotlyjs(),
    )


def _interest(record: Record) -> tuple[bool, float]:
    """When there are too many to show: measurements first, then the longest times."""
    return record.evidence == "measured", record.time_us or 0


def _trials_of(listed: Listed, runs: dict[Subject, list[Run]]) -> Sequence[Trial]:
    own = filter(listed.record.belongs_with, runs.get(listed.record.subject, ()))
    complete = listed.space.completed if listed.space else dict
    return [trial._replace(config=complete(trial.config)) for run in own for trial in run.trials]


def _row(listed: Listed) -> dict[str, Any]:
    record = listed.record
    words = " ".join(listed.space.workload.arguments()) if listed.space else pairs(listed.fields)
    return {
        "kernel": printable(record.subject.kernel),
        "workload": printable(words),
        "device": printable(record.subject.device),
        "config": printable(pairs(record.config)),
        "time_us": record.time_us or 0,
        "time": microseconds(record.time_us),
        "ratio": listed.gain or 0,
        "gain": gain(record.time_us, record.default_time_us),
        "evidence": record.evidence,
        "marks": ["pinned"] * record.pinned + ["stale"] * bool(listed.stale),
    }
