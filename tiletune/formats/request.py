"""One workload as a user asked for it."""

from typing import TYPE_CHECKING, NamedTuple

from tiletune.formats.akg.key import Key, typed_key
from tiletune.kernels.base import Workload

if TYPE_CHECKING:
    from tiletune.formats.akg.description import Description


class Use(NamedTuple):
    """A workload's place in a model."""

    layer: str
    tokens: int
    per_step: int


class RangePoint(NamedTuple):
    """A workload's place in a range of sizes."""

    label: str
    """The same for every size of the range."""
    field: str
    size: int


class Request(NamedTuple):
    """It has a workload, or the reason why not in `error` or `skipped`."""

    workload: Workload | None
    source: str | None = None
    """The file it came from."""
    akg_key: Key | None = None
    description: "Description | None" = None
    error: str | None = None
    skipped: str | None = None
    use: Use | None = None
    point: RangePoint | None = None

    @classmethod
    def typed(cls, work: Workload, source: str | None = None) -> "Request":
        return cls(work, source, typed_key(work))

    @property
    def label(self) -> str:
        if self.use is not None:
            return f"{self.use.layer}: {self.workload}" if self.workload else self.use.layer
        if self.workload is not None and self.description is None:
            return str(self.workload)
        return f"{self.source} size={self.point.size}" if self.point else str(self.source)
