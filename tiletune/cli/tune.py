"""`tiletune tune`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from tiletune import environment
from tiletune.cli import common
from tiletune.cli.common import (
    AsJson,
    Cluster,
    Context,
    Db,
    DeviceName,
    Dtype,
    MaybeWorkloads,
    Tokens,
    Tp,
)
from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.formats.request import Request
from tiletune.report.job import JobProgress, print_job, print_requests
from tiletune.repository import is_url
from tiletune.repository.interface import AnyStore
from tiletune.tuner import misses as logged
from tiletune.tuner.outcome import Outcome
from tiletune.tuner.remote import RemoteJob, open_job
from tiletune.tuner.settings import DEFAULT_TIMEOUT_S, Settings
from tiletune.tuner.workers import Workers, open_workers


def tune_command(
    workloads: MaybeWorkloads = None,
    strategy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="exact, bayes, optuna or random. Else exact, or bayes when measuring.",
        ),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Configs to try for each workload.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Search time for each workload.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seed of the search.")] = 0,
    measure: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Time each config with this command, filling in {m0}, {header} and the like.",
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A trial that takes longer is killed.")
    ] = DEFAULT_TIMEOUT_S,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let predictions replace imported entries.")
    ] = False,
    misses: Annotated[
        bool,
        typer.Option("--misses", help="Tune the logged misses. WORKLOADS may name kernel files."),
    ] = False,
    jobs: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Local processes to search in.")
    ] = 1,
    cluster: Cluster = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the workloads, and tune nothing.")
    ] = False,
    device: DeviceName = None,
    db: Db = None,
    as_json: AsJson = False,
    context: Context = None,
    tokens: Tokens = None,
    tp: Tp = None,
    dtype: Dtype = None,
) -> None:
    """Find the best config of each workload, and store it.

    \b
    Examples:
      tiletune tune matmul m=1,16,512 k=4096 n=11008
      tiletune tune akg_kernel_meta/ --device ascend910a
      tiletune tune config.json --tokens 1,16,256 --tp 4
      tiletune tune matmul m=64 k=768 n=768 dtype=float32 --device cpu
    """
    settings = Settings(
        strategy and strategy.lower(), trials, time_limit, seed, measure, timeout, replace
    )
    store = common.store_at(db)
    if is_url(environment.database(db)) and (jobs > 1 or cluster):
        raise InputError("a server has its own workers: give --jobs or --cluster to tiletune serve")
    if misses:
        own = environment.own_kernels(workloads or ())
        targets = logged.targets(store, own, environment.stored_device(device) if device else None)
    elif workloads:
        targets = [common.read_target(workloads, device, context, tokens, tp, dtype)]
        common.warn_if_seeded_elsewhere(store, common.Target(*targets[0]), device)
    else:
        raise InputError("name a workload, as in: tiletune tune matmul m=512 k=4096 n=4096")
    if dry_run:
        _list_workloads(targets, as_json)
        return
    with open_workers(jobs, cluster) as workers:
        outcomes = [
            outcome
            for requests, chip in targets
            for outcome in run_job(store, chip, requests, settings, workers)
        ]
    if misses:
        logged.clear(store, outcomes)
    if as_json:
        common.print_json([outcome.as_json() for outcome in outcomes])
    else:
        print_job(outcomes)
    common.finish(outcomes)


def run_job(
    store: AnyStore,
    device: Device,
    requests: Sequence[Request],
    settings: Settings,
    workers: Workers | None = None,
) -> list[Outcome]:
    """With progress on stderr. The outcomes come in the order of the requests."""
    job = open_job(store, device, requests, settings)
    outcomes = {}
    try:
        with JobProgress(len(requests)) as progress:
            if isinstance(job, RemoteJob):
                job.on_progress = progress.reach
            else:
                job.on_trial = progress.on_trial
            for position, outcome in job.run(workers):
                outcomes[position] = outcome
                progress.reach(len(outcomes))
    except KeyboardInterrupt:
        common.say(f"interrupted. {job.after_interrupt}")
        raise typer.Exit(130) from None
    return [outcomes[position] for position in sorted(outcomes)]


def _list_workloads(targets: Sequence[tuple[list[Request], Device]], as_json: bool) -> None:
    outcomes = [
        Outcome.unanswered(request, device) for requests, device in targets for request in requests
    ]
    if as_json:
        common.print_json([outcome.as_json() for outcome in outcomes])
    else:
        print_requests([outcome.request for outcome in outcomes])
    common.finish(outcomes)
