"""What every device tells about itself."""

import re
from dataclasses import dataclass
from typing import ClassVar, Protocol


class Device(Protocol):
    """A frozen, hashable description of a chip."""

    target: ClassVar[str]
    """Which kernel code runs on it: `ascend`, `cpu` or `other`."""

    @property
    def name(self) -> str:
        """The chip that records are filed under. A device file shares its chip's name."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever the description does, which makes predictions stale."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class NamedDevice:
    """Hardware known by name alone, reached through a user's measure command."""

    target: ClassVar[str] = "other"
    name: str
    fingerprint: str = ""


def gpu_name(reported: str) -> str:
    """What an accelerator's records are filed under: vLLM's name for it, in lower case."""
    return re.sub(r"[\s/]+", "_", reported.strip()).lower()
