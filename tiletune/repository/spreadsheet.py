"""Records as a CSV table, which `tune` and `query` read back as workloads."""

import json
from collections.abc import Sequence

from tiletune.formats.table import write_table
from tiletune.kernels.fields import text
from tiletune.repository.records import Record

_RESULT = ("time_us", "default_time_us", "evidence", "spread", "strategy", "trials")


def records_csv(records: Sequence[Record]) -> str:
    workloads = [json.loads(record.subject.workload) for record in records]
    rows = [
        {name: _cell(value) for name, value in fields.items()}
        | {"kernel": record.subject.kernel, "device": record.subject.device}
        | {"config": " ".join(f"{name}={text(value)}" for name, value in record.config.items())}
        | {name: getattr(record, name) for name in _RESULT}
        | {"pinned": text(record.pinned)}
        for record, fields in zip(records, workloads, strict=True)
    ]
    for record, row in zip(records, rows, strict=True):
        if record.evidence == "imported":  # its times are predictions, which no column would say
            row.update(time_us=None, default_time_us=None)
    names = dict.fromkeys(name for fields in workloads for name in fields)
    return write_table(rows, ["kernel", "device", *names, "config", *_RESULT, "pinned"])


def _cell(value: object) -> object:
    if isinstance(value, list):
        return text(tuple(value))
    return text(value) if isinstance(value, bool) else value
