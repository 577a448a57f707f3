"""A model's steps: what each takes before and after tuning, and the layers that make the gain."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tiletune.formats.request import Use
from tiletune.report import tables
from tiletune.report.text import gain, microseconds, printable, wrapped
from tiletune.repository.answer import Answer, space_of
from tiletune.tuner.outcome import Outcome

LEAST_CHANGE = 0.005
"""Of a step. A layer that changes it by less is not worth a row."""
_MOST_STEPS = 24
_MOST_LAYERS = 5
_FOOTNOTE = (
    "Steps are one rank's on {device}, without communication and skipped or failed layers. "
    "query and build give the configs."
)


class Share(NamedTuple):
    """One launch of a layer in a step."""

    use: Use
    stock_us: float
    tuned_us: float
    evidence: str

    @classmethod
    def of(
        cls,
        use: Use,
        time_us: float,
        evidence: str,
        default_us: float | None,
        stock_us: float | None,
    ) -> "Share":
        """The default config stands in for a stock operator that is not modelled, and beside a
        measurement, whose ratio to a prediction would be neither."""
        before_us = stock_us if stock_us and evidence == "predicted" else default_us
        return cls(use, before_us or time_us, time_us, evidence)

    @property
    def saved_us(self) -> float:
        """In a whole step."""
        return self.use.per_step * (self.stock_us - self.tuned_us)


class StepTime(NamedTuple):
    name: str
    """Such as `decode 16`."""
    shares: Sequence[Share]

    @property
    def stock_us(self) -> float:
        return sum(share.use.per_step * share.stock_us for share in self.shares)

    @property
    def tuned_us(self) -> float:
        return sum(share.use.per_step * share.tuned_us for share in self.shares)

    def heaviest(self) -> list[tuple[str, float]]:
        """Layers by their part of the tuned time."""
        whole_us = self.tuned_us
        parts = [(one.use.layer, one.use.per_step * one.tuned_us / whole_us) for one in self.shares]
        return sorted(parts, key=lambda part: -part[1])


class Change(NamedTuple):
    """A layer in the step that it changes most."""

    step: str
    share: Share
    saved: float
    """Its part of the stock step. Below 0 where the stock operator is faster."""


def step_times(shares: Iterable[Share]) -> list[StepTime]:
    """Of one model: decode and then prefill, each by rising size."""
    steps: dict[tuple[str, int], list[Share]] = defaultdict(list)
    for share in shares:
        steps[share.use.phase, share.use.tokens].append(share)
    return [StepTime(f"{phase} {tokens}", steps[phase, tokens]) for phase, tokens in sorted(steps)]


def changes(steps: Sequence[StepTime], is_gain: bool = True) -> list[Change]:
    """The layers where tuning matters, most first; or those that lose to the stock operator."""
    sign = 1 if is_gain else -1
    found = [
        Change(step.name, share, share.saved_us / whole_us)
        for step, whole_us in ((step, step.stock_us) for step in steps)
        for share in step.shares
    ]
    by_layer: dict[str, Change] = {}
    for change in sorted(found, key=lambda change: -sign * change.saved):
        if sign * change.saved >= LEAST_CHANGE:
            by_layer.setdefault(change.share.use.layer, change)
    return list(by_layer.values())


def print_outlooks(outcomes: Sequence[Outcome]) -> None:
    """A line for each model."""
    for (_, model, _), own in _by_model(outcomes).items():
        if steps := step_times(_shares(own)):
            print(wrapped(f"{model}: {_outcome(steps)}", rest="  "))
            if any(one.answer and space_of(one.answer).heeds_bank is not None for one in own):
                _print_bank_alone(own, _outcome(steps))


def _print_bank_alone(outcomes: Sequence[Outcome], with_all: str) -> None:
    shares = (
        share if space_of(one.answer).heeds_bank else share._replace(tuned_us=share.stock_us)
        for one in outcomes
        if one.answer
        for share in _shares([one])
    )
    if (alone := _outcome(step_times(shares))) != with_all:
        rest = "CANN is likely to ignore it for the other layers, which need your own kernels"
        print(wrapped(f"With a tuning bank alone: {alone}. {rest}.", rest="  "))


def print_models(outcomes: Sequence[Outcome]) -> None:
    models = _by_model(outcomes)
    for (_, model, device), own in models.items():
        if steps := step_times(_shares(own)):
            print(end=f"{printable(model)}\n" * (len(models) > 1))
            _print_steps(steps)
            _print_changes(steps)
            print(wrapped(_FOOTNOTE.format(device=device)))
        _print_skipped(own)


def _by_model(outcomes: Sequence[Outcome]) -> dict[tuple[str | None, str, str], list[Outcome]]:
    models: dict[tuple[str | None, str, str], list[Outcome]] = defaultdict(list)
    for one in outcomes:
        if one.request.use is not None:
            models[one.request.source, one.request.use.model, one.device].append(one)
    return models


def _shares(outcomes: Sequence[Outcome]) -> Iterator[Share]:
    for one in outcomes:
        use, answer = one.request.use, one.answer
        if use and answer and answer.time_us:
            evidence = str(answer.time_evidence)
            yield Share.of(use, answer.time_us, evidence, answer.default_time_us, _stock_us(answer))


def _stock_us(answer: Answer) -> float | None:
    return answer.stock_time_us if answer.time_evidence == "predicted" else None


def _evidence(steps: Sequence[StepTime]) -> str:
    return " and ".join(sorted({share.evidence for step in steps for share in step.shares}))


def _baseline(steps: Sequence[StepTime]) -> str:
    return "default" if _evidence(steps) == "measured" else "stock"


def _outcome(steps: Sequence[StepTime]) -> str:
    gains = sorted(step.stock_us / step.tuned_us for step in steps)
    least, most = f"{gains[0]:.2f}x", f"{gains[-1]:.2f}x"
    if least == most == "1.00x":
        return f"tuning gains nothing over {_baseline(steps)}, {_evidence(steps)}"
    span = most if least == most else f"{least} to {most}"
    return f"{span} the speed of {_baseline(steps)}, {_evidence(steps)}"


def _print_steps(steps: Sequence[StepTime]) -> None:
    stride = -(-len(steps) // _MOST_STEPS)
    phases = [step.name.split()[0] for step in steps]
    shown = [
        step
        for at, step in enumerate(steps)
        # The first and last of a phase always.
        if at % stride == 0 or phases[at - 1 : at + 2] != [phases[at]] * 3
    ]
    unit, scale = ("ms", 1e3) if min(step.tuned_us for step in steps) >= 1e3 else ("us", 1)
    columns = ["step", f"{_baseline(steps)} {unit}", f"tuned {unit}", "gain", "where the time goes"]
    rows = [
        [
            step.name,
            microseconds(step.stock_us / scale),
            microseconds(step.tuned_us / scale),
            "-" if (ratio := gain(step.tuned_us, step.stock_us)) == "1.00x" else ratio,
        ]
        for step in shown
    ]
    used = sum(max(len(row[at]) for row in (columns, *rows)) + 1 for at in range(4))
    for row, step in zip(rows, shown, strict=True):
        row.append(_heaviest(step, shutil.get_terminal_size().columns - used))
    tables.print_table(columns, rows, numeric=",".join(columns[1:4]))
    if len(shown) < len(steps):
        print(f"and {len(steps) - len(shown)} steps between these; --json gives every layer")
    print()


def _heaviest(step: StepTime, width: int) -> str:
    """As many of the first three as fit."""
    parts = [f"{layer} {part:.0%}" for layer, part in step.heaviest()[:3]]
    while len(parts) > 1 and len(", ".join(parts)) > width:
        parts.pop()
    return ", ".join(parts)


def _print_changes(steps: Sequence[StepTime]) -> None:
    baseline = _baseline(steps)
    for title, found in (
        ("tuning matters in", changes(steps)),
        (f"keep {baseline} in", changes(steps, is_gain=False)),
    ):
        columns = [title, "most at", f"{baseline} us", "tuned us", "gain", "step time"]
        rows = [
            [
                share.use.layer,
                step,
                microseconds(share.stock_us),
                microseconds(share.tuned_us),
                gain(share.tuned_us, share.stock_us),
                f"{-saved:+.1%}",
            ]
            for step, share, saved in found[:_MOST_LAYERS]
        ]
        if rows:
            tables.print_table(columns, rows, numeric=",".join(columns[2:]))
            print(f"and {more} more\n" if (more := len(found) - len(rows)) else "")


def _print_skipped(outcomes: Sequence[Outcome]) -> None:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for one in outcomes:
        if one.status == "skipped" and one.request.use:
            by_reason[str(one.reason)][one.request.use.layer] = None
    for reason, layers in by_reason.items():
        print(wrapped(f"skipped {', '.join(layers)}: {reason}", rest="    "))
