"""Where a job's searches and trials run. Only the job's own process writes the repository."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.tuner.trials import Pool


class Workers:
    """In this process."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Results in the order of the items."""
        return map(function, items)

    def pool(self, device: Device) -> Pool | None:
        """Where one workload's trials run; None for this process."""
        return None


@contextmanager
def open_workers(jobs: int = 1, cluster: str | None = None) -> Iterator[Workers]:
    if jobs > 1 and cluster:
        raise InputError("give --jobs or --cluster, not both")
    yield Workers()
