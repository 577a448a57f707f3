"""What a lookup gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tiletune.kernels.base import Workload
from tiletune.kernels.configs import Config
from tiletune.kernels.space import Space
from tiletune.repository.records import Evidence

Match = Literal["exact", "neighbour", "default"]


@dataclass(frozen=True)
class Answer:
    """A legal config for a workload on a device, with how far it can be trusted."""

    _space: Space = field(repr=False, compare=False)
    config: Config
    match: Match | None
    """None only for a config that was given to `explain`."""
    evidence: Evidence | None
    """None for the default of a kernel that has no cost model."""
    time_us: float | None
    default_time_us: float | None
    spread: float | None = None
    """Of a measurement: the interquartile range of its repeats over their median."""
    pinned: bool = False
    stale: bool = False
    neighbour: Mapping[str, Any] | None = None
    """The fields of the record that a neighbour's config came from."""
    notes: Sequence[str] = ()
    """Why something stored was passed over."""

    @property
    def workload(self) -> Workload:
        return self._space.workload

    @property
    def device(self) -> str:
        return self._space.device.name

    @property
    def plan(self) -> dict[str, Any]:
        return self._space.plan(self.config)

    @property
    def time_evidence(self) -> Literal["predicted", "measured"] | None:
        """Where the times come from. An imported config's times are our predictions."""
        if self.time_us is None:
            return None
        return "measured" if self.evidence == "measured" else "predicted"


def space_of(answer: Answer) -> Space:
    """For use inside the package: `Space` is not public."""
    return answer._space
