"""A built-in CPU kernel as self-contained C."""

import re

from tiletune.builder.order import Order
from tiletune.errors import InputError
from tiletune.repository.answer import space_of


def emit(order: Order) -> str:
    answer = order.only_answer("source")
    if (code := space_of(answer).code) is None:
        raise InputError(f"there is no C source for {answer.workload.kernel} on {answer.device}")
    entry = rf"(?:\b|(?<=-D))tiletune_(?={answer.workload.kernel})"
    return re.sub(entry, f"{order.prefix}_", code.source(answer.config))
