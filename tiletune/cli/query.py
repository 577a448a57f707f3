"""`tiletune query`."""

from tiletune import querying
from tiletune.cli import common
from tiletune.cli.common import AsJson, Context, Db, DeviceName, Dtype, Exact, Tokens, Tp, Workloads
from tiletune.report.text import outcome_block


def query_command(
    workloads: Workloads,
    exact: Exact = False,
    device: DeviceName = None,
    db: Db = None,
    as_json: AsJson = False,
    context: Context = None,
    tokens: Tokens = None,
    tp: Tp = None,
    dtype: Dtype = None,
) -> None:
    """Show what a build would get, without searching.

    \b
    Example:
      tiletune query matmul m=512 k=4096 n=11008
    """
    requests, chip = target = common.read_target(workloads, device, context, tokens, tp, dtype)
    store = common.store_at(db)
    common.warn_if_seeded_elsewhere(store, target, device)
    outcomes = querying.answer_all(store, requests, chip, exact)
    outcomes = [querying.with_akg_attrs(store, outcome, chip) for outcome in outcomes]
    if as_json:
        common.print_json([outcome.as_json() for outcome in outcomes])
    else:
        print("\n\n".join(map(outcome_block, outcomes)), flush=True)
    flags = {"device": device, "db": db, "context": context, "tokens": tokens, "tp": tp}
    common.say_how_to_tune(querying.missed(outcomes), {**flags, "dtype": dtype}, workloads)
    common.finish(outcomes)
