"""Records as a CSV table, which `tune` and `query` read back as workloads."""

from collections.abc import Sequence

from tiletune.exchange.base import Options, Written
from tiletune.formats.table import write_table
from tiletune.kernels.fields import pairs, text
from tiletune.repository import mapping
from tiletune.repository.records import Contents, Record

_RESULT = ("time_us", "default_time_us", "evidence", "spread", "strategy", "trials")


def write(contents: Contents, options: Options) -> Written:
    return Written(_table(contents.records))


def _table(records: Sequence[Record]) -> str:
    stored = list(map(mapping.item_json, records))
    workloads = [one["workload"] for one in stored]
    rows = [
        {name: _cell(value) for name, value in one["workload"].items()}
        | {name: _cell(one[name]) for name in ("kernel", "device", *_RESULT, "pinned")}
        | {"config": pairs(one["config"])}
        for one in stored
    ]
    for row in rows:
        if row["evidence"] == "imported":  # its times are predictions, which no column would say
            row.update(time_us=None, default_time_us=None)
    names = dict.fromkeys(name for fields in workloads for name in fields)
    return write_table(rows, ["kernel", "device", *names, "config", *_RESULT, "pinned"])


def _cell(value: object) -> object:
    if isinstance(value, list):
        return text(tuple(value))
    return text(value) if isinstance(value, bool) else value
