"""The repository of tuned configs."""

from pathlib import Path

from tiletune.repository.interface import AnyStore
from tiletune.repository.store import Store


def open_store(location: str, for_build: bool = False) -> AnyStore:
    """A file, or a server's URL. A build waits little for a server, and remembers its answers."""
    if not is_url(location):
        return Store(Path(location))
    from tiletune.repository.remote import RemoteStore

    return RemoteStore(location, for_build)


def is_url(location: str) -> bool:
    return "://" in location
