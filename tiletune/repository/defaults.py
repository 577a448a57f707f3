"""No repository at all, for a build that cannot read its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from tiletune.formats.akg.key import Key
from tiletune.repository.interface import Asked
from tiletune.repository.records import Contents, Run, Subject

if TYPE_CHECKING:
    from tiletune.repository.store import Nearby


class Defaults:
    """It holds nothing, so every lookup gives the default config."""

    def reader(self, asked: Asked = (), neighbours: bool = True) -> Self:
        return self

    def find(self, subject: Subject, key: Key | None = None) -> tuple[None, bool]:
        return None, False

    def nearby(
        self, subject: Subject, size_fields: Sequence[str], most: int, reach: float
    ) -> tuple[Sequence[int], list["Nearby"]]:
        return (), []

    def akg_contents(self, device: str, key: Key) -> Contents:
        return Contents()

    def runs(self, subject: Subject) -> list[Run]:
        return []
