"""Whole-number rounding, of one value or of a column."""

from typing import Any


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def round_up(a: Any, step: Any) -> Any:
    return -(-a // step) * step
