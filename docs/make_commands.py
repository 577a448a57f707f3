"""Writes docs/commands.md from the help of each command. `make docs` runs it."""

from pathlib import Path

from typer.testing import CliRunner

from tiletune.cli import COMMANDS, make_app

PAGE = Path(__file__).with_name("commands.md")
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


def page():
    sections = [INTRODUCTION]
    for name in COMMANDS:
        shown = CliRunner().invoke(
            make_app([name]), [name, "--help"], prog_name="tiletune", terminal_width=100
        )
        sections.append(f"## {name}\n\n```text\n{shown.output}```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
