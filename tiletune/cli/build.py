"""`tiletune build`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from tiletune import builder, environment, querying
from tiletune.cli import common
from tiletune.cli.common import Context, Db, DeviceName, Dtype, Exact, Output, Tokens, Tp, Workloads
from tiletune.errors import InputError, warn
from tiletune.files import blamed_on
from tiletune.formats.ranges import parse_loss
from tiletune.repository.interface import AnyStore, Source
from tiletune.tuner.misses import as_miss
from tiletune.tuner.outcome import Outcome


class Emit(StrEnum):
    plan = "plan"
    header = "header"
    akg = "akg"
    source = "source"


_WRITERS = {"plan": builder.plan_json, "header": builder.header_text, "source": builder.source_text}


def build_command(
    workloads: Workloads,
    emit: Annotated[
        Emit,
        typer.Option(
            case_sensitive=False,
            help="The plan as JSON, a C header, AKG's tiling_info, or C source for the CPU.",
        ),
    ] = Emit.plan,
    output: Output = None,
    exact: Exact = False,
    tune_on_miss: Annotated[
        bool, typer.Option("--tune-on-miss", help="Tune and store what is not stored.")
    ] = False,
    log_misses: Annotated[
        bool,
        typer.Option(
            "--log-misses", help="Count misses for tune --misses. Or TILETUNE_LOG_MISSES=1."
        ),
    ] = False,
    max_loss: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="How much slower than its best a range's size may be."
        ),
    ] = "5%",
    cores: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="AKG's core count, for --emit akg. Else the cube cores."
        ),
    ] = None,
    device: DeviceName = None,
    db: Db = None,
    context: Context = None,
    tokens: Tokens = None,
    tp: Tp = None,
    dtype: Dtype = None,
) -> None:
    """Emit a kernel build's tiling, or a range's dispatch table.

    \b
    Examples:
      tiletune build matmul m=512 k=4096 n=11008 --emit header -o tiling.h
      tiletune build matmul m=16..4096:16 k=4096 n=4096 --max-loss 3%
    """
    with blamed_on("--max-loss"):
        loss = parse_loss(max_loss)
    target = common.read_target(workloads, device, context, tokens, tp, dtype)
    store = common.store_at(db, for_build=True)
    if emit is Emit.akg:
        common.emit(_tiling_info(store, target, cores, exact, tune_on_miss), output, db)
        return
    source, outcomes = _answers(store, target, exact, tune_on_miss)
    missed = querying.missed(outcomes)
    if log_misses or environment.logs_misses():
        store.log_misses(list(map(as_miss, missed)))
    for outcome in outcomes:
        skipped = [f"skipped: {outcome.reason}"] if outcome.status == "skipped" else []
        for note in (*skipped, *(outcome.answer.notes if outcome.answer else ())):
            warn(f"{outcome.request.label}: {note}")
    flags = {"device": device, "db": db, "context": context, "tokens": tokens, "tp": tp}
    common.say_how_to_tune(missed, {**flags, "dtype": dtype}, workloads)
    common.finish(outcomes)
    common.emit(_artefact(source, outcomes, emit, loss), output, db)


def _answers(
    store: AnyStore, target: common.Target, exact: bool, tune_on_miss: bool
) -> tuple[Source, list[Outcome]]:
    """With the source that they came from."""

    def answers_from(source: Source) -> tuple[Source, list[Outcome]]:
        if tune_on_miss and source is store:
            _tune_misses(store, target)
        return source, querying.answer_all(source, *target, exact)

    return querying.with_fallback(store, exact, answers_from)


def _tune_misses(store: AnyStore, target: common.Target) -> None:
    if missed := querying.missed(querying.answer_all(store, *target, exact=True)):
        from tiletune.cli.tune import run_job
        from tiletune.tuner.settings import Settings

        common.finish(run_job(store, target.device, [one.request for one in missed], Settings()))


def _artefact(source: Source, outcomes: Sequence[Outcome], emit: Emit, max_loss: float) -> str:
    requests = [outcome.request for outcome in outcomes if outcome.answer]
    answers = [outcome.answer for outcome in outcomes if outcome.answer]
    if not answers:
        raise InputError("there is nothing to build: every workload was skipped")
    if any(request.point for request in requests):
        return builder.dispatch_text(source, requests, answers, emit, max_loss)
    return _WRITERS[emit](answers)


def _tiling_info(
    store: AnyStore, target: common.Target, cores: int | None, exact: bool, tune_on_miss: bool
) -> str:
    if len(target.requests) != 1:
        raise InputError(f"--emit akg takes one kernel description, not {len(target.requests)}")
    (request,) = target.requests
    if exact or tune_on_miss:
        common.finish(_answers(store, target, exact, tune_on_miss)[1])
    with blamed_on(request.label):
        return querying.with_fallback(
            store,
            exact,
            lambda source: builder.tiling_info_json(source, request, target.device, cores),
        )
