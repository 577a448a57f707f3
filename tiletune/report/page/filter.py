"""The page's filter. static/filter.js does the same for a report that is open.

A row's terms are lines of `name=value`. A pair matches a whole value, any of several, or a range.
Any other word matches where a word of some value starts with it.
"""

import re
from collections.abc import Callable, Iterable

from tiletune.dtypes import SHORT_NAMES
from tiletune.kernels.fields import Value, text
from tiletune.report.text import printable

_WORD = re.compile(r"""(?:[^\s'"]+|'[^']*'?|"[^"]*"?)+""")
_PAIR = re.compile(r"(\w+)=(.*)", re.ASCII)
_RANGE = re.compile(r"(\d{1,15})\.\.(\d{0,15})(?::([1-9]\d{0,14}))?", re.ASCII)

Test = Callable[[str], bool]


def terms(pairs: Iterable[tuple[str, Value | None]]) -> str:
    lines = (printable(f"{name}={text(value)}").replace("\n", " ") for name, value in pairs)
    return "\n".join(dict.fromkeys(lines)).lower()


def words_of(typed: str) -> list[str]:
    """Split as a shell would, though a quote may still be open."""
    return [re.sub("['\"]", "", word) for word in _WORD.findall(typed)]


def matcher(words: Iterable[str]) -> Test:
    tests = [_test(word.lower()) for word in words if word]
    return lambda terms: all(test(terms) for test in tests)


def _test(word: str) -> Test:
    pair = _PAIR.fullmatch(word)
    if pair is None:
        spellings = (word, SHORT_NAMES.get(word, word))
        start = re.compile(f"=(?:.*[^a-z0-9\n])?(?:{'|'.join(map(re.escape, spellings))})")
        return lambda terms: any(one in terms for one in spellings) and bool(start.search(terms))
    stated = re.compile(f"\n{pair[1]}=(.*)")
    allowed = [_allows(one) for one in (pair[2], *filter(None, pair[2].split(",")))]
    return lambda terms: any(
        allows(value) for value in stated.findall(f"\n{terms}") for allows in allowed
    )


def _allows(given: str) -> Test:
    span = _RANGE.fullmatch(given)
    if span is None:
        return lambda value: not given or value in (given, SHORT_NAMES.get(given))
    first, last = int(span[1]), int(span[2] or 2**53)
    sizes = range(first, last + 1, int(span[3] or 1))
    return lambda value: (
        value.isdecimal()
        and len(value) < 17
        and (int(value) in sizes or int(value) == last >= first)
    )
