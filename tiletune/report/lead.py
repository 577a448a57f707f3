"""The first lines of a job's result: what gained, by how much, and the command that uses it."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tiletune.errors import plural
from tiletune.report.text import options_text, printable, wrapped
from tiletune.repository.answer import Answer, space_of
from tiletune.tuner.outcome import Outcome

_LEAST_GAIN = 1.005  # which is shown as 1.01x
_COMMANDS_SHOWN = 3


def print_gains(outcomes: Sequence[Outcome]) -> None:
    answers = {(one.answer.workload, one.device): one.answer for one in outcomes if one.answer}
    by_evidence: dict[str, list[Answer]] = defaultdict(list)
    for answer in answers.values():
        if answer.time_evidence and answer.default_time_us:
            by_evidence[answer.time_evidence].append(answer)
    for evidence, alike in sorted(by_evidence.items()):
        rivals = {"the default": [one.default_time_us for one in alike]}
        if evidence == "predicted":  # Its ratio to a measurement would be neither.
            rivals["the stock operator"] = [one.stock_time_us for one in alike]
            if rivals["the default"] == rivals["the stock operator"]:
                del rivals["the default"]
        for rival, times_us in reversed(rivals.items()):
            pairs = zip(times_us, alike, strict=True)
            if gains := [before / one.time_us for before, one in pairs if before and one.time_us]:
                print(wrapped(_sentence(gains, rival, evidence), rest="  "))
    unheeded = (one for one in answers.values() if space_of(one).heeds_bank is False)
    if ignored := sum(one.config != space_of(one).default() for one in unheeded):
        print(f"CANN is likely to ignore a tuning bank for {plural(ignored, 'tuned shape')}.")


def _sentence(gains: Sequence[float], rival: str, evidence: str) -> str:
    faster = [gain for gain in gains if gain >= _LEAST_GAIN]
    slower = [gain for gain in gains if gain <= 1 / _LEAST_GAIN]
    if len(gains) == 1 and (faster or slower):
        return f"{gains[0]:.2f}x the speed of {rival}, {evidence}."
    among = f"{len(faster)} of {plural(len(gains), 'workload')}"
    best = (
        f"{among} beat {rival}, by up to {max(gains):.2f}x" if faster else f"No gain over {rival}"
    )
    return f"{best}, {evidence}" + (f"; {len(slower)} slower." if slower else ".")


def print_next_steps(
    outcomes: Sequence[Outcome], words: Sequence[str], flags: Mapping[str, object]
) -> None:
    """`words` and `flags` are what `tune` was given."""
    commands = (_command(one, one.answer, words, flags) for one in outcomes if one.answer)
    exports_first = sorted(dict.fromkeys(commands), key=lambda one: one.startswith("build"))
    for position, command in enumerate(exports_first[:_COMMANDS_SHOWN]):
        print("To use it:\n" * (position == 0) + _continued(f"tiletune {command}"))
    of_model = (one.answer for one in outcomes if one.answer and one.request.use)
    if any(one.stock_time_us and one.workload.fields.get("path") == "library" for one in of_model):
        print("To tune the stock operator itself, add path=aclnn after the model's file.")


def _continued(command: str) -> str:
    """Over as many lines as it needs, in a form that a shell takes back."""
    lines, width = [" "], shutil.get_terminal_size().columns - 2
    for word in map(shlex.quote, shlex.split(printable(command))):
        if len(lines[-1]) + 1 + len(word) > width:
            lines.append("   ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _command(
    outcome: Outcome, answer: Answer, words: Sequence[str], flags: Mapping[str, object]
) -> str:
    request, work = outcome.request, answer.workload
    path = work.fields.get("path")
    export = {"db": flags.get("db"), "device": answer.device}
    if request.is_described:
        return f"export --format akg{options_text(export)} -o tiling.json"
    if path == "aclnn":
        return f"export --format cann{options_text(export)} -o bank"
    if work.kernel == "fused_moe":
        return f"export --format vllm{options_text(export)} -o configs"
    is_catlass = path == "catlass" or (work.kernel == "grouped_matmul" and not request.use)
    artefact = "catlass -o tiling.hpp" if is_catlass else "header -o tiling.h"
    named = shlex.join(map(_short, words)) or "WORKLOAD"
    return f"build {named}{options_text(flags)} --emit {artefact}"


def _short(word: str) -> str:
    """A path below the current folder, from there."""
    return word.removeprefix(f"{Path.cwd()}/")
