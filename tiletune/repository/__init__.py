"""The repository of tuned configs."""

from pathlib import Path

from tiletune.repository.store import Store


def open_store(location: str) -> Store:
    return Store(Path(location))
