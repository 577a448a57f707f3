"""`tiletune seed` and `tiletune export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tiletune import environment
from tiletune.cli import common
from tiletune.cli.common import Db, DeviceName, Output
from tiletune.devices.base import Device
from tiletune.errors import InputError, warn
from tiletune.report.text import plural
from tiletune.repository import archive, seeding
from tiletune.repository.akg_export import AkgExport
from tiletune.repository.precedence import Spaces
from tiletune.repository.records import Contents
from tiletune.repository.spreadsheet import records_csv


class AkgPath(StrEnum):
    library = "library"
    polyhedral = "polyhedral"


class Format(StrEnum):
    json = "json"
    akg = "akg"
    csv = "csv"
    optuna = "optuna"


def seed_command(
    files: Annotated[
        list[Path], typer.Argument(help="AKG repository files, our JSON exports, or databases.")
    ],
    akg_path: Annotated[
        AkgPath | None,
        typer.Option(
            case_sensitive=False, help="What AKG's matmul entries mean. Else it is inferred."
        ),
    ] = None,
    device: DeviceName = None,
    db: Db = None,
) -> None:
    """Load tilings from elsewhere: all of the files, or nothing.

    \b
    Example:
      tiletune seed repository.json --device ascend910a
    """
    chip = environment.device(device)
    contents = seeding.read_seeds(files, chip.name, akg_path and akg_path.value)
    spaces = Spaces(environment.own_kernels(), chip)
    merged = common.store_at(db).writer().merge(contents, spaces.wins)
    seeding.warn_of_illegal(contents.records, spaces)
    if merged.entries or not contents.records:
        chips = ", ".join(sorted({one.device for one in contents.seeded})) or chip.name
        changed = f" ({merged.entries_changed} replaced earlier ones)" * bool(
            merged.entries_changed
        )
        print(f"Seeded {plural(merged.entries, 'AKG entry', 'AKG entries')} for {chips}{changed}")
    if contents.records:
        chips = ", ".join(sorted({record.subject.device for record in contents.records}))
        print(f"Merged {plural(len(contents.records), 'record')} for {chips}:")
        print(
            f"  {merged.added} added, {merged.replaced} replaced, {merged.kept} no better than ours"
        )


def export_command(
    kind: Annotated[
        Format,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="json: everything. akg: one device, for MS_GRAPH_KERNEL_TILING. csv: the records. "
            "optuna: measured trials, as studies for its dashboard.",
        ),
    ] = Format.json,
    output: Output = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="Only this device. For akg, else TILETUNE_DEVICE, else ascend910b2.",
        ),
    ] = None,
    db: Db = None,
) -> None:
    """Write the repository to a file.

    \b
    Example:
      tiletune export --format akg -o tiling.json
    """
    store = common.store_at(db)
    store.require()
    if kind is Format.akg:
        chip = environment.device(device)
        common.emit(_akg_text(store.contents(chip.name), chip, store.devices()), output, db)
        return
    contents = store.contents(device and environment.stored_device(device).name)
    if kind is Format.optuna:
        _export_studies(contents, output)
    else:
        text = archive.to_text(contents) if kind is Format.json else records_csv(contents.records)
        common.emit(text, output, db)


def _akg_text(contents: Contents, chip: Device, stored_devices: list[str]) -> str:
    export = AkgExport(contents, Spaces({}, chip))
    for line in export.left_out:
        warn(f"left out {line}")
    for line in export.warnings:
        warn(line)
    if export.library_entries:
        warn(
            f"{plural(export.library_entries, 'entry is', 'entries are')} for the library path, "
            "which only kernels compiled with enable_cce_lib may read"
        )
    if not contents.seeded:
        warn(
            f"nothing was seeded for {chip.name}, and this file will hide AKG's built-in "
            "repository.json. Seed that file first to keep its entries"
        )
    if others := [name for name in stored_devices if name != chip.name]:
        warn(f"the repository also holds {', '.join(others)}; choose with --device")
    seeded = plural(len(contents.seeded), "seeded entry", "seeded entries")
    common.say(f"Exporting for {chip.name}: {plural(export.written, 'tuned tiling')} and {seeded}")
    return export.text()


def _export_studies(contents: Contents, output: Path | None) -> None:
    from tiletune.tuner.study import export_studies

    if output is None:
        raise InputError("--format optuna writes a database. Name it with -o, as in -o studies.db")
    if not contents.runs:
        raise InputError("the repository holds no measured trials to export")
    names = (" ".join(filter(None, (*run.subject, *run[1:3]))) for run in contents.runs)
    export_studies(
        output, {name: run.trials for name, run in zip(names, contents.runs, strict=True)}
    )
    common.say(f"View it with: optuna-dashboard sqlite:///{output}")
