"""`tiletune report`."""

from pathlib import Path
from typing import Annotated

import typer

from tiletune import environment
from tiletune.cli import common
from tiletune.cli.common import Db, DeviceFilter
from tiletune.errors import missing_extra
from tiletune.repository.spaces import Spaces


def report_command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    device: DeviceFilter = None,
    db: Db = None,
) -> None:
    """Write the records and their charts as one offline page.

    \b
    Example:
      tiletune report -o report.html
    """
    try:
        from tiletune.report.page import render
    except ImportError:
        raise missing_extra("tiletune report", "report") from None
    store = common.store_at(db)
    store.require()
    chip = environment.stored_device(device) if device else None
    contents = store.contents(chip.name if chip else None)
    common.emit(render(contents, Spaces(environment.own_kernels(), chip)), output, [db, device])
    print(f"Wrote {output}")
