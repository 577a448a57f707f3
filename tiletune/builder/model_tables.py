"""A model's dispatch tables: one for each layer, from the tokens of a step to a tiling."""

import re
from collections import defaultdict

from tiletune.builder.dispatch import Table, dispatch_table
from tiletune.builder.order import Order
from tiletune.errors import InputError
from tiletune.repository.answer import Answer


def model_tables(order: Order) -> dict[str, Table]:
    """By their names in C."""
    sources = {request.source if request.use else None for request, _ in order.answered}
    if len(sources) > 1:
        raise InputError(
            "a header is built for one model, with no other workload beside it. "
            "Build each apart, with its own --prefix"
        )
    layers: dict[tuple[str, str], dict[int, Answer]] = defaultdict(dict)
    for request, answer in order.answered:
        if request.use and request.table:
            layers[request.table, request.use.model][request.use.tokens] = answer
    tables = {}
    for (name, model), by_tokens in layers.items():
        rising = dict(sorted(by_tokens.items()))
        # No limit of a built-in kernel asks a tile to divide the tokens; a test checks that.
        tables[re.sub(r"\W+", "_", f"{order.prefix}_{name}")] = dispatch_table(
            order.source, f"{name} of {model}", "tokens", rising, order.max_loss, is_convex=True
        )
    return tables
