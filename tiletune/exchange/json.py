"""Our own export, which holds everything in a repository. docs/formats.md describes it."""

from tiletune.exchange.base import Input, Options, Written
from tiletune.repository import mapping
from tiletune.repository.export_text import export_text
from tiletune.repository.records import Contents


def read(given: Input, options: Options) -> Contents | None:
    return mapping.from_json(given.json) if mapping.is_export(given.json) else None


def write(contents: Contents, options: Options) -> Written:
    return Written(export_text(contents))
