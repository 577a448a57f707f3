"""Records a page at a time. A cursor names a record, so that writes in between skip none."""

import base64
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from tiletune.errors import InputError
from tiletune.formats.arguments import allowed_values
from tiletune.repository import archive, rows
from tiletune.repository.managing import Listed, Selection
from tiletune.repository.precedence import Spaces
from tiletune.repository.records import Record, Subject
from tiletune.repository.store import Store
from tiletune.service.configuration import Configuration

_CHUNK = 1000


def read_filter(
    configuration: Configuration, kernel: str | None, pairs: Sequence[str]
) -> tuple[str | None, dict[str, list[object]]]:
    if kernel is None:
        if pairs:
            raise InputError("a field filter needs a kernel")
        return None, {}
    if not pairs:
        return kernel.strip().lower(), {}  # records of a kernel unknown here can still be listed
    definition = configuration.kernel(kernel)
    return definition.name, allowed_values(definition, dict(p.partition("=")[::2] for p in pairs))


def page(
    store: Store,
    spaces: Spaces,
    device: str | None,
    selection: Selection,
    limit: int,
    after: str | None,
) -> dict[str, Any]:
    records = filter(selection.admits, _records(store, device, selection.kernel, _subject(after)))
    listed = (Listed(record, spaces.space(record.subject), None) for record in records)
    found = list(islice((one for one in listed if not selection.stale or one.stale), limit + 1))
    return {
        "records": [_with_key(store, one).as_json() for one in found[:limit]],
        "next": _cursor(found[limit - 1].record.subject) if len(found) > limit else None,
    }


def _records(
    store: Store, device: str | None, kernel: str | None, after: Subject
) -> Iterator[Record]:
    while chunk := store.select(
        f"SELECT {rows.SUBJECT}, {rows.RECORD} FROM records WHERE ({rows.SUBJECT}) > (?, ?, ?) "
        "AND device = coalesce(?, device) AND kernel = coalesce(?, kernel) "
        f"ORDER BY {rows.SUBJECT} LIMIT {_CHUNK}",
        (*after, device, kernel),
    ):
        yield from map(rows.whole_record, chunk)
        after = Subject(*chunk[-1][:3])


def _with_key(store: Store, listed: Listed) -> Listed:
    links = store.key_links(listed.record.subject)
    return listed._replace(akg_key=links[0].key) if links else listed


def _cursor(subject: Subject) -> str:
    return base64.urlsafe_b64encode(json.dumps(subject).encode()).decode()


def _subject(cursor: str | None) -> Subject:
    try:
        subject = Subject(
            *(json.loads(base64.urlsafe_b64decode(cursor)) if cursor else ["", "", ""])
        )
        if all(map(archive.is_text, subject)):
            return subject
    except (ValueError, TypeError, RecursionError):
        pass
    raise InputError("after must be the value of next from an earlier page")
