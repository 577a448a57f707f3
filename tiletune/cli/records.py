"""`tiletune list`, `forget`, `pin` and `misses`."""

from enum import StrEnum
from typing import Annotated

import typer

from tiletune import environment, querying
from tiletune.cli import common
from tiletune.cli.common import (
    AsJson,
    ConfigText,
    Context,
    Db,
    DeviceFilter,
    DeviceName,
    MaybeWorkloads,
    Workloads,
)
from tiletune.errors import InputError
from tiletune.files import blamed_on
from tiletune.formats.arguments import read_filter
from tiletune.report import tables
from tiletune.report.text import outcome_block, pairs, plural
from tiletune.repository import archive, managing
from tiletune.repository.answer import space_of
from tiletune.repository.precedence import Spaces
from tiletune.repository.records import KeyLink, Seeded, Subject
from tiletune.tuner.misses import request_of


class Evidence(StrEnum):
    predicted = "predicted"
    imported = "imported"
    measured = "measured"


class Sort(StrEnum):
    workload = "workload"
    time = "time"
    gain = "gain"


def list_command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KERNEL [FIELD=VALUE]...]", help="Only records that match."),
    ] = None,
    evidence: Annotated[
        Evidence | None, typer.Option(case_sensitive=False, help="Only this evidence.")
    ] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only stale records.")] = False,
    pinned: Annotated[bool, typer.Option("--pinned", help="Only pinned records.")] = False,
    seeded: Annotated[
        bool, typer.Option("--seeded", help="The seeded AKG entries instead.")
    ] = False,
    sort: Annotated[
        Sort, typer.Option(case_sensitive=False, help="Times and gains: the largest first.")
    ] = Sort.workload,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N.")] = None,
    device: DeviceFilter = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List the stored records.

    \b
    Example:
      tiletune list matmul k=4096 --sort gain --limit 10
    """
    own = dict(environment.own_kernels())
    kernel, fields = read_filter(words or (), own)
    own |= {kernel.name: kernel} if kernel else {}
    chip = environment.stored_device(device) if device else None
    only = chip.name if chip else None
    store = common.store_at(db)
    if seeded:
        _list_seeded(store.seeded(only)[:limit], as_json)
        return
    selection = managing.Selection(kernel.name if kernel else None, fields, evidence, stale, pinned)
    contents = store.contents(only)
    listed = managing.select(contents, selection, Spaces(own, chip), sort)
    if as_json:
        common.print_json([one.as_json() for one in listed[:limit]])
        return
    tables.print_results(list(map(tables.listed_result, listed[:limit])), sort is not Sort.workload)
    entries = plural(len(contents.seeded), "seeded AKG entry", "seeded AKG entries")
    print(plural(len(listed), "record") + f"; {entries} (see --seeded)" * bool(contents.seeded))


def _list_seeded(seeded: list[Seeded], as_json: bool) -> None:
    if as_json:
        common.print_json([archive.seeded_json(one) for one in seeded])
    else:
        rows = ([one.device, " / ".join(one.entry.place)] for one in seeded)
        tables.print_table(["device", "AKG key"], rows)


def forget_command(
    workloads: MaybeWorkloads = None,
    seeded: Annotated[
        bool, typer.Option("--seeded", help="Drop the device's seeded AKG entries.")
    ] = False,
    device: DeviceName = None,
    db: Db = None,
    context: Context = None,
) -> None:
    """Drop the records of workloads, with their trials.

    \b
    Example:
      tiletune forget matmul m=512 k=4096 n=11008
    """
    if not workloads and not seeded:
        raise InputError("name the workloads to forget, or give --seeded")
    requests, chip = common.read_target(workloads or (), device, context)
    store = common.store_at(db)
    store.require()
    subjects = {Subject.of(one.workload, chip.name) for one in requests if one.workload}
    if seeded:
        count = store.writer().forget_seeded(chip.name)
        print(f"Forgot {plural(count, 'seeded AKG entry', 'seeded AKG entries')} for {chip.name}")
    if workloads:
        count = store.writer().forget(sorted(subjects))
        print(f"Forgot {plural(count, 'record')} for {chip.name}")
        if count < max(len(subjects), 1):
            common.say(f"error: {plural(max(len(subjects) - count, 1), 'workload')} had no record")
            raise typer.Exit(1)


def pin_command(
    workloads: Workloads,
    config: ConfigText = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the pin off again.")] = False,
    device: DeviceName = None,
    db: Db = None,
    context: Context = None,
) -> None:
    """Keep a config, whatever tune and seed find.

    \b
    Example:
      tiletune pin matmul m=512 k=4096 n=11008 --config m0=128,k0=256,n0=256
    """
    if remove and config is not None:
        raise InputError("--remove takes no --config")
    requests, chip = common.read_target(workloads, device, context)
    store = common.store_at(db)
    outcomes = querying.answer_all(store, requests, chip)
    common.finish(outcomes)
    reader, records = store.reader(), []
    for request, answer in ((one.request, one.answer) for one in outcomes if one.answer):
        with blamed_on(request.label):
            if remove:
                record = managing.unpinned_record(reader, space_of(answer))
            else:
                record = managing.pinned_record(reader, space_of(answer), request.akg_key, config)
        records.append((record, request.akg_key))
    for record, key in records:
        store.writer().overwrite(record, [KeyLink(record.subject, key)] if key else [])
    print("\n\n".join(map(outcome_block, querying.answer_all(store, requests, chip))))


def misses_command(
    clear: Annotated[bool, typer.Option("--clear", help="Empty the log afterwards.")] = False,
    device: DeviceFilter = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List what builds did not find, the most frequent first.

    \b
    Example:
      tiletune misses
    """
    store = common.store_at(db)
    misses = store.misses(device and environment.stored_device(device).name)
    if as_json:
        common.print_json(list(map(archive.miss_json, misses)))
    elif misses:
        own = environment.own_kernels()
        rows = (
            [
                one.times,
                one.device,
                request_of(one, own).workload or f"{one.kernel} {pairs(one.fields)}",
            ]
            for one in misses
        )
        tables.print_table(["times", "device", "workload"], rows, numeric="times")
    else:
        print("No misses are logged. Builds log them with --log-misses.")
    if clear and misses:
        store.writer().clear_misses(misses)
