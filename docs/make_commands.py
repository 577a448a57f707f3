"""Writes docs/commands.md from the help of each command. `make docs` runs it."""

import re
from collections import Counter
from pathlib import Path

from typer.testing import CliRunner

from tiletune.cli import COMMANDS, make_app

PAGE = Path(__file__).with_name("commands.md")
REPEATED = ("  [WORKLOADS]...", "  WORKLOADS...")
INTRODUCTION = """\
# Commands

This page is made from `tiletune COMMAND --help` by `make docs`.

`WORKLOADS` is a kernel followed by `field=value` pairs, or any number of files and folders; see
[Workloads](workloads.md). Results go to standard output, and progress and warnings to standard
error. Output honours `NO_COLOR` and `COLUMNS`. `tiletune --install-completion` sets up completion
for your shell.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Some of the work failed, or `--exact` missed |
| 2 | Bad usage or input, or a repository that cannot be used |
| 130 | Interrupted. What had finished is stored |

| Variable | Effect |
|---|---|
| `TILETUNE_DB` | The repository, if `--db` is not given |
| `TILETUNE_DEVICE` | The device, if neither `--device` nor a description names one |
| `TILETUNE_KERNELS` | [Kernel files](own-kernels.md) to use by name, separated as in `PATH` |
| `TILETUNE_LOG_MISSES` | `1` makes every build [log its misses](repository.md#misses) |
| `TILETUNE_TOKEN` | The token for a [server](service.md) |
| `TILETUNE_THREADS`, `CC` | Threads and compiler of the [CPU device](cpu.md) |
| `TILETUNE_CACHE` | The folder of compiled kernels and of a server's snapshots |
"""


def help_lines(name):
    """With each option on one line."""
    shown = CliRunner().invoke(
        make_app([name]), [name, "--help"], prog_name="tiletune", terminal_width=999
    )
    text = re.sub(r"\n {20,}", "  ", shown.output)
    return [
        re.sub(r"^(  -.*?) {2,}", lambda option: f"{option[1]:22}  ", line)
        for line in text.splitlines()
    ]


def page():
    helps = {name: help_lines(name) for name in COMMANDS}
    counts = Counter(line for lines in helps.values() for line in lines if line.startswith("  -"))
    shared = [line for line, times in counts.items() if times > 5]
    sections = [INTRODUCTION, section("Shared options", shared)]
    for name, lines in helps.items():
        own = [line for line in lines if line not in shared and not line.startswith(REPEATED)]
        taken = [line.split()[0] for line in lines if line in shared and "--help" not in line]
        sections.append(section(name, own + [f"  Shared: {' '.join(taken)}"] * bool(taken)))
    return "\n".join(sections)


def section(title, lines):
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).replace("Arguments:\n\n", ""))
    return f"## {title}\n\n```text\n{text}\n```\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
