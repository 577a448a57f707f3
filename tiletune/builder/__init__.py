"""From lookups to what a build uses. An artefact is one file here and a line in `EMITS`."""

from importlib import import_module
from typing import NamedTuple

from tiletune.builder.order import Order
from tiletune.errors import InputError


class Emit(NamedTuple):
    """Its module has `emit(Order) -> str`."""

    module: str
    about: str
    needs_answers: bool = True
    """If not, it also serves a request that has no workload."""


EMITS = {
    "plan": Emit("plan", "JSON"),
    "header": Emit("header", "C macros"),
    "catlass": Emit("catlass", "CATLASS's type aliases"),
    "mstuner": Emit("mstuner", "the best few, as a search for msTuner"),
    "akg": Emit("akg", "AKG's tiling_info", needs_answers=False),
    "source": Emit("source", "C for the CPU"),
}


def emit(name: str, order: Order) -> str:
    if EMITS[name].needs_answers and not order.answered:
        raise InputError("there is nothing to build: every workload was skipped")
    text: str = import_module(f"{__name__}.{EMITS[name].module}").emit(order)
    return text
