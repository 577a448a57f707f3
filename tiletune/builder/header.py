"""Plans as C macros, or a range's dispatch table as a C function."""

from tiletune.builder.order import Order
from tiletune.formats.header import Entry, header
from tiletune.formats.request import layers_text


def emit(order: Order) -> str:
    if order.is_range:
        from tiletune.builder.dispatch import range_table
        from tiletune.builder.dispatch_header import dispatch_header

        return dispatch_header({order.prefix: range_table(order)})
    entries = []
    for outcome in order.outcomes:
        if answer := outcome.answer:
            layers = outcome.uses and f"for {layers_text(outcome.uses)}"
            notes = answer.match, answer.evidence, "stale" * answer.stale, layers or None
            entries.append(
                Entry(answer.workload, answer.device, answer.plan, [*filter(None, notes)])
            )
    return header(entries, order.prefix)
