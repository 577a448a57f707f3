"""The plan of the unified buffer.

A value takes over a dead value's buffer only if it is computed from all of that value's readers.
The plan therefore holds in whatever order independent ops run, and AKG picks its own order.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiletune.devices.ascend.vector import BLOCK_BYTES
from tiletune.kernels.elementwise.ascend.nest import Layout, Nest
from tiletune.kernels.elementwise.ascend.steps import Steps, Value
from tiletune.kernels.elementwise.ops import FRACTAL
from tiletune.kernels.limits import round_up


class Slot(NamedTuple):
    """One buffer, and the values that it holds in turn."""

    values: list[Value]
    doubled: bool
    """Whether transfers use it, so that double buffering needs a second one."""

    @property
    def width(self) -> int:
        return max(value.width for value in self.values)


class Buffers:
    """Tiles are numbers or NumPy columns, one per loop."""

    def __init__(self, nest: Nest, steps: Steps) -> None:
        self.slots = _assign(steps)
        full = [value.layout for value in steps.values if len(value.layout) == len(nest.sizes)]
        self.row_loops = frozenset(layout[-1] for layout in full if layout)
        """The loops along which some full tile is contiguous."""
        block = BLOCK_BYTES // min(value.width for value in steps.values)
        self.alignment = max(block, FRACTAL) if len(self.row_loops) > 1 else block
        """Rows are padded to this many elements: whole blocks in every dtype, or 16x16 squares
        that can be transposed."""
        self._single: Counter[Layout] = Counter()
        self._second: Counter[Layout] = Counter()
        for slot in self.slots:
            layout = slot.values[0].layout
            self._single[layout] += slot.width
            self._second[layout] += slot.width * slot.doubled

    def total_bytes(self, tiles: Sequence[Any], double_buffer: Any = 0) -> Any:
        padded = self._padded(tiles)
        return sum(
            (width + double_buffer * self._second[layout]) * self._elements(layout, padded)
            for layout, width in self._single.items()
        )

    def listing(self, tiles: Sequence[int], double_buffer: int) -> list[dict[str, Any]]:
        padded, offset, listed = self._padded(tiles), 0, []
        for slot in self.slots:
            size = slot.width * self._elements(slot.values[0].layout, padded)
            holds = [value.name for value in slot.values]
            for _ in range(1 + double_buffer * slot.doubled):
                listed.append({"holds": holds, "offset": offset, "size": size})
                offset += size
        return listed

    def _padded(self, tiles: Sequence[Any]) -> list[Any]:
        return [
            round_up(tile, self.alignment) if loop in self.row_loops else tile
            for loop, tile in enumerate(tiles)
        ]

    def _elements(self, layout: Layout, padded: Sequence[Any]) -> Any:
        # A tensor with one value per row may get a whole block for each.
        spread = 1 if layout and layout[-1] in self.row_loops else self.alignment
        return math.prod((padded[loop] for loop in layout), start=spread)


def _assign(steps: Steps) -> list[Slot]:
    values = steps.values
    moved = {transfer.value for transfer in steps.loads + steps.stores}
    ancestors, readers = [0] * len(values), [0] * len(values)  # sets of values, as bits
    held = set(moved)
    for position, value in enumerate(values):
        for read in value.reads:
            ancestors[position] |= ancestors[read] | 1 << read
            readers[read] |= 1 << position
            if len(value.layout) > len(values[read].layout):
                held.add(read)  # read again in every pass of an inner loop
    slots: list[Slot] = []
    reusable: dict[int, Slot] = {}  # by the value in it
    for position, value in enumerate(values):
        if value.name == "constant" and not value.layout and position not in moved:
            continue  # part of an instruction
        dead = [
            last
            for last in (() if position in moved else reusable)
            if values[last].layout == value.layout and not readers[last] & ~ancestors[position]
        ]
        if dead:
            slot = reusable.pop(min(dead, key=lambda last: _misfit(reusable[last], value)))
        else:
            slots.append(slot := Slot([], position in moved))
        slot.values.append(value)
        if position not in held:
            reusable[position] = slot
    return slots


def _misfit(slot: Slot, value: Value) -> tuple[bool, int]:
    return slot.width < value.width, abs(slot.width - value.width)
