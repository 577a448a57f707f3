"""The models whose layers the records are: where a step's time goes, and where tuning pays."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tiletune.formats.request import Use
from tiletune.report.page.rows import identity
from tiletune.report.steps import Change, Share, changes, step_times
from tiletune.report.text import printable
from tiletune.repository.records import Record

Rivals = dict[tuple[str, int, str], list[tuple[Share, str]]]
"""A layer in a step -> each record that says it is that layer, with its identity."""


def models(records: Iterable[tuple[Record, float | None]]) -> list[dict[str, Any]]:
    """Each record comes with its stock time."""
    found: dict[tuple[str, str], Rivals] = defaultdict(lambda: defaultdict(list))
    for record, stock_us in records:
        for use in record.uses:
            if record.time_us and use.per_step:
                evidence = str(record.time_evidence)
                share = Share.of(use, record.time_us, evidence, record.default_time_us, stock_us)
                rivals = found[use.model, record.subject.device]
                rivals[use.phase, use.tokens, use.layer].append((share, identity(record.subject)))
    return [_model(*name, rivals) for name, rivals in sorted(found.items())]


def _model(name: str, device: str, rivals: Rivals) -> dict[str, Any]:
    # A use does not say with which options its model was tuned, and a layer runs only once.
    chosen = [min(one, key=_preference) for _, one in sorted(rivals.items())]
    ids: dict[Use, str] = {share.use: record for share, record in chosen}
    steps = step_times(share for share, _ in chosen)

    def layer(share: Share) -> dict[str, Any]:
        return {
            "id": ids[share.use],
            "name": printable(share.use.layer),
            "launches": share.use.per_step,
            "before": share.stock_us,
            "after": share.tuned_us,
        }

    def changed(change: Change) -> dict[str, Any]:
        return layer(change.share) | {"step": change.step, "saved": change.saved}

    return {
        "name": printable(name),
        "device": printable(device),
        "evidence": " and ".join(sorted({share.evidence for share, _ in chosen})),
        "is_ambiguous": any(len(one) > 1 for one in rivals.values()),
        "steps": [
            {
                "name": step.name,
                "before": step.stock_us,
                "after": step.tuned_us,
                "layers": list(map(layer, step.shares)),
            }
            for step in steps
        ],
        "gains": list(map(changed, changes(steps))),
        "losses": list(map(changed, changes(steps, is_gain=False))),
    }


def _preference(rival: tuple[Share, str]) -> tuple[bool, float, str]:
    share, record = rival
    return share.evidence != "measured", share.tuned_us, record
