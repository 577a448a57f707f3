from pathlib import Path
from typing import NamedTuple

import pytest

from tests import samples
from tests.service.servers import Server

# Logs each trial, and then does what the files beside it say.
_MEASURE = """
echo "$1 $2 $PPID $$" >> trials
env > environment
test -e "kill-$1" && kill -9 $PPID
while test -e "hold-$1-$(grep -c "^$1 " trials)"; do sleep 0.02; done
echo "time_us=$((1000 / $2))"
"""


class Bench(NamedTuple):
    """A kernel of our own, whose measuring the tests can watch, hold up and wreck."""

    folder: Path

    @classmethod
    def make(cls, folder):
        declaration = samples.OWN_KERNEL.replace(
            "[parameters]", 'label = { type = "string", default = "a b" }\n[parameters]'
        )
        command = '[measure]\ndefault = "sh measure.sh {n} {tile}"\n'
        samples.write(folder / "toy.toml", declaration + command)
        samples.write(folder / "measure.sh", _MEASURE)
        samples.write(folder / "trials", "")
        return cls(folder)

    @property
    def kernel(self):
        return self.folder / "toy.toml"

    def trials(self, n):
        """The tile, the worker's process and the command's process of each."""
        lines = (line.split() for line in (self.folder / "trials").read_text().splitlines())
        return [tuple(map(int, rest)) for size, *rest in lines if int(size) == n]

    def hold(self, n, trial):
        """Until the file that it returns is deleted."""
        return samples.write(self.folder / f"hold-{n}-{trial}", "")

    @staticmethod
    def work(n, **fields):
        return {"kernel": "toy", "workload": {"n": n, **fields}}


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    return Bench.make(tmp_path_factory.mktemp("bench"))


@pytest.fixture(scope="session")
def server(tmp_path_factory, bench):
    """Shared, so each test uses workloads of its own."""
    with Server(
        tmp_path_factory.mktemp("server"), "--kernel", bench.kernel, "--jobs", 2
    ) as running:
        yield running
