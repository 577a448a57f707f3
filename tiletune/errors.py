"""The errors that tiletune raises on purpose. Their messages are written for users."""

import warnings
from collections.abc import Iterable


class TiletuneError(Exception):
    """Base class of every error below."""


class InputError(TiletuneError, ValueError):
    """A workload, config, option or file that cannot be used."""


class RepositoryError(TiletuneError):
    """A repository that cannot be read or written."""


class TuningError(TiletuneError):
    """Valid input gave no result: nothing could be measured, or nothing could be compiled."""


class MissError(TiletuneError, LookupError):
    """An exact answer was required, and the repository has none."""


class TiletuneWarning(UserWarning):
    """Something a user should know, though the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, TiletuneWarning, stacklevel=2)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(
        f"{what} needs the {extra} extra. In tiletune's folder, run: pip install '.[{extra}]'"
    )


def shown(value: object, width: int = 80) -> str:
    """Quote a user's value for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def unknown(what: str, name: object, allowed: Iterable[str]) -> InputError:
    """The error for a name that is not among `allowed`, with the near match if there is one."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in allowed}
    near = get_close_matches(str(name).lower()[:80], by_lower, n=1)
    hint = f" Did you mean {by_lower[near[0]]!r}?" if near else ""
    return InputError(
        f"unknown {what} {shown(name)}.{hint} Allowed: {', '.join(by_lower.values()) or 'none'}"
    )


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"
