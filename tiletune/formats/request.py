"""One workload as a user asked for it."""

import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from tiletune.formats.akg.key import Key, typed_key
from tiletune.kernels.base import Workload

if TYPE_CHECKING:
    from tiletune.formats.akg.description import Description


class FileOptions(NamedTuple):
    """What descriptions and model configs leave open."""

    context: int | None = None
    tokens: Sequence[int] = ()
    tp: int | None = None
    dtype: str | None = None
    float_dtypes: Callable[[], Sequence[str]] = lambda: ("float16", "bfloat16", "float32")
    """What the device can run. Asked only for a model, since other input may choose the device."""


class Use(NamedTuple):
    """A workload's place in a model."""

    layer: str
    tokens: int
    per_step: int
    model: str = ""
    phase: Literal["decode", "prefill"] = "decode"


class RangePoint(NamedTuple):
    """A workload's place in a range of sizes."""

    label: str
    """The same for every size of the range."""
    field: str
    size: int


class Profiled(NamedTuple):
    """What a profile measured of a workload, or of an operator that has none."""

    operator: str
    launches: int
    median_us: float
    total_us: float
    share: float
    """Of the time of all the profile's rows."""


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
    size: int | None = None
    """What a description's dynamic size was bound to."""
    device: str | None = None
    """The name, in lower case, that its row of a table gives. Never a file's."""
    kernel_file: str | None = None
    """The declaration that a table followed."""
    profiled: Profiled | None = None

    @classmethod
    def typed(cls, work: Workload, source: str | None = None) -> "Request":
        return cls(work, source, typed_key(work))

    @property
    def is_typed(self) -> bool:
        """Whether its fields were given directly, after a kernel's name or declaration."""
        return self.source is None or self.source.lower().endswith(".toml")

    def arguments(self) -> list[str]:
        """The words, quoted for a shell, that name it on a command line."""
        if self.workload is None or self.description is not None:
            size = [] if self.size is None else [f"size={self.size}"]
            return [shlex.quote(str(self.source)), *size]
        file = self.source if self.is_typed else self.kernel_file
        return [shlex.quote(file or self.workload.kernel), *self.workload.arguments()]

    @property
    def label(self) -> str:
        if self.use is not None:
            return f"{self.use.layer}: {self.workload}" if self.workload else self.use.layer
        if self.workload is not None and self.description is None:
            return str(self.workload)
        if self.profiled is not None:
            return self.profiled.operator
        return f"{self.source} size={self.size}" if self.size else str(self.source)
