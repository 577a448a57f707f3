"""The options and steps that commands share."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from tiletune import devices, environment
from tiletune.devices.base import Device
from tiletune.errors import InputError, warn
from tiletune.files import blamed_on, write_text
from tiletune.formats.arguments import read_requests
from tiletune.formats.request import FileOptions, Request
from tiletune.kernels import fields
from tiletune.report.text import plural, printable, wrapped
from tiletune.repository import open_store
from tiletune.repository.interface import AnyStore
from tiletune.tuner.outcome import Outcome, refuse_unfit

_WORKLOADS_HELP = "A kernel with field=value pairs, or files and folders."
Workloads = Annotated[list[str], typer.Argument(help=_WORKLOADS_HELP, metavar="WORKLOADS...")]
MaybeWorkloads = Annotated[
    list[str] | None, typer.Argument(help=_WORKLOADS_HELP, metavar="[WORKLOADS]...")
]
Db = Annotated[
    str | None,
    typer.Option(metavar="PATH|URL", help="The repository. Else TILETUNE_DB, else ./tiletune.db."),
]
DeviceName = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="NAME|FILE",
        help="A built-in chip, cpu, a CANN .ini or a .toml. Else the chip that descriptions name, "
        "else TILETUNE_DEVICE, else ascend910b2.",
    ),
]
DeviceFilter = Annotated[
    str | None, typer.Option("--device", metavar="NAME|FILE", help="Only this device.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON array.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write this file, if its content changes."),
]
Exact = Annotated[bool, typer.Option("--exact", help="Fail unless the workload itself is stored.")]
Context = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Context length, for models and attention descriptions."),
]
Tokens = Annotated[
    str | None,
    typer.Option(metavar="N,N,...", help="Tokens per step of a model. Else 1,16,256,4096."),
]
Tp = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Tensor-parallel ranks of a model. Else 1.")
]
Dtype = Annotated[str | None, typer.Option(metavar="TYPE", help="Overrides a model's dtype.")]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler, as in tcp://host:8786."),
]
ConfigText = Annotated[
    str | None,
    typer.Option(
        "--config", metavar="NAME=VALUE,...", help="Parameters left out take the default's values."
    ),
]

_HINTS_SHOWN = 5


class Target(NamedTuple):
    """What a command works on."""

    requests: list[Request]
    device: Device


def read_target(
    words: Sequence[str],
    device: str | None,
    context: int | None = None,
    tokens: str | None = None,
    tp: int | None = None,
    dtype: str | None = None,
) -> Target:
    with blamed_on("--tokens"):
        counts = [] if tokens is None else [fields.size(count) for count in tokens.split(",")]
    options = FileOptions(
        context, counts, tp, dtype, lambda: devices.float_dtypes(environment.device(device))
    )
    requests = read_requests(words, options, environment.own_kernels())
    target = Target(requests, environment.device(device, requests))
    refuse_unfit(*target)
    return target


def store_at(db: str | None, for_build: bool = False) -> AnyStore:
    return open_store(environment.database(db), for_build)


def warn_if_seeded_elsewhere(store: AnyStore, target: Target, given: str | None) -> None:
    """Descriptions choose their own chip, and `seed` and `export` cannot see that choice."""
    if given or not any(request.description for request in target.requests):
        return
    named, usual = target.device.name, environment.device(None).name
    seeded = store.seeded_devices() if named != usual else []
    if usual in seeded and named not in seeded:
        warn(
            f"the descriptions name {named}, but AKG's entries were seeded for {usual}. "
            f"Give --device {named} to seed and export"
        )


def say(message: str) -> None:
    """Progress, warnings and errors. They are wrapped for people, and left whole for programs."""
    line = wrapped(message, rest="  ") if sys.stderr.isatty() else printable(message)
    print(line, file=sys.stderr, flush=True)


def print_json(rows: object) -> None:
    print(json.dumps(rows, indent=2))


def emit(content: str, output: Path | None, db: str | None) -> None:
    if output is None:
        print(content, end="", flush=True)
    elif output.resolve() == Path(environment.database(db)).resolve():
        raise InputError(f"{output} is the repository itself. Name another file with -o")
    else:
        write_text(output, content)


def finish(outcomes: Sequence[Outcome]) -> None:
    """Exits with 1 if any work failed, and says which."""
    failed = [outcome for outcome in outcomes if outcome.status == "failed"]
    for outcome in failed:
        say(f"error: {outcome.request.label}: {outcome.reason}")
    if failed:
        raise typer.Exit(1)


def say_how_to_tune(
    missed: Sequence[Outcome], options: dict[str, object], words: Sequence[str]
) -> None:
    """`options` are the flags, by name, that the tuning command must repeat."""
    flags = [f"--{name} {shlex.quote(str(value))}" for name, value in options.items() if value]
    requests = [outcome.request for outcome in missed]
    if len(missed) > _HINTS_SHOWN or any(request.use for request in requests):
        commands = [list(map(shlex.quote, words))]
    else:
        commands = [request.arguments() for request in requests]
    if missed:
        how = {str(outcome.answer.match) for outcome in missed if outcome.answer}
        given = " or ".join(
            "the default" if one == "default" else "a neighbour's" for one in sorted(how)
        )
        say(f"{plural(len(missed), 'workload')} not tuned; {given} config stands in. To tune:")
    for command in commands if missed else ():
        print(printable(" ".join(["  tiletune tune", *command, *flags])), file=sys.stderr)
