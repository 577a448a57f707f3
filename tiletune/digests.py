"""Short digests of values and files, for telling later whether they have changed."""

import os
import time
from functools import lru_cache

_WHOLE_BYTES = 256 * 2**20  # A larger file is known by its size and its start.
_SETTLED_S = 1.0  # File times are coarse, so a newer file could change again unseen.


def of_text(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def of_file(path: str | os.PathLike[str]) -> str | None:
    """None if it cannot be read here. Line endings do not count, since git may convert them."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would double a lookup's cost)
        is_settled = time.time() - status.st_ctime > _SETTLED_S
        read = _of_file if is_settled else _of_file.__wrapped__
        return read(os.fspath(path), stamp(status))
    except (OSError, ValueError):
        return None


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=4096)
def _of_file(path: str, version: tuple[int, ...]) -> str | None:
    import hashlib

    if not os.path.isfile(path):  # noqa: PTH113 (reading a pipe would hang)
        return None
    with open(path, "rb") as file:  # noqa: PTH123
        content = file.read(_WHOLE_BYTES)
    size = version[2] if len(content) == _WHOLE_BYTES else 0
    text = content if b"\0" in content[:8192] else content.replace(b"\r\n", b"\n")
    return hashlib.sha256(b"%d %b" % (size, text)).hexdigest()[:12]
