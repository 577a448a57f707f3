"""A polyhedral matmul on a chip, and the limits on its tiles.

AKG loops over the batch, N, M and K. An m0 x k0 and a k0 x n0 tile sit in L1, and are multiplied
in pieces of mL0 x kL0 x nL0. Each finished mL0 x nL0 piece moves from L0C to UB, where the bias
and the tail are applied. It double-buffers whichever buffers have the room.

The rules about what AKG compiles come from running that of MindSpore 2.7.0rc1.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tiletune import dtypes
from tiletune.devices.ascend.chip import AscendChip
from tiletune.kernels.base import Workload
from tiletune.kernels.elementwise import pointwise
from tiletune.kernels.limits import Columns, Config, Limit, round_up
from tiletune.kernels.matmul.ascend.problem import ACCUMULATOR_BYTES, BLOCK, Problem
from tiletune.kernels.matmul.polyhedral.tail import tail_graph

PARAMETERS = ("m0", "k0", "n0", "mL0", "kL0", "nL0")

# A first-generation core widens the bias to a whole tile, converts it and adds it, all in UB.
_BIAS_BYTES = 14
# Tiles of UB that AKG's expansion of an op takes, beyond its result.
_SCRATCH_TILES = {"tanh": 3, "erf": 5, "sin": 4, "cos": 4, "pow": 3, "sign": 2, "where": 2}


class PolyhedralProblem(Problem):
    """Sizes are padded to whole blocks. Methods take one config or columns."""

    def __init__(self, workload: Workload, chip: AscendChip) -> None:
        super().__init__(workload, chip)
        self.m, self.k, self.n = (round_up(size, BLOCK) for size in (self.m, self.k, self.n))
        self.sizes = {"m": self.m, "k": self.k, "n": self.n}
        self.out_dtype: str = workload["out_dtype"]
        self.tail_text: str = workload.fields.get("tail", "c")  # type: ignore[assignment]
        self.tail = tail_graph(self.tail_text, self.out_dtype)

    def limits(self, c: Config | Columns) -> Iterator[Limit]:
        """What the chip can hold, with one set of buffers."""
        chip = self.chip
        for name in PARAMETERS:
            yield Limit(f"{name} range", name, c[name], ">=", BLOCK)
            yield Limit(f"{name} block", name, c[name], "multiple of", BLOCK)
        for axis, size in self.sizes.items():
            yield Limit(f"{axis}0 size", f"{axis}0", c[f"{axis}0"], "<=", size)
            yield Limit(f"{axis}L0 size", f"{axis}L0", c[f"{axis}L0"], "<=", c[f"{axis}0"])
        # AKG compiles the other case, to a kernel whose pieces share one accumulator.
        whole_sum = (c["k0"] == self.k) | ((c["mL0"] == c["m0"]) & (c["nL0"] == c["n0"]))
        yield Limit("accumulator", "k0 == k, or mL0 == m0 and nL0 == n0", whole_sum, "true")
        size, out = self.element_bytes, self.out_element_bytes
        yield Limit("L1", f"{size}*k0*(m0+n0)", self.l1_bytes(c), "<=", chip.l1_bytes, "bytes")
        yield Limit("L0A", f"{size}*mL0*kL0", self.l0a_bytes(c), "<=", chip.l0a_bytes, "bytes")
        yield Limit("L0B", f"{size}*kL0*nL0", self.l0b_bytes(c), "<=", chip.l0b_bytes, "bytes")
        yield Limit("L0C", "4*mL0*nL0", self.l0c_bytes(c), "<=", chip.l0c_bytes, "bytes")
        yield Limit("UB", f"{out}*mL0*nL0", out * c["mL0"] * c["nL0"], "<=", chip.ub_bytes, "bytes")

    def compiler_limits(self, c: Config | Columns) -> Iterator[Limit]:
        """What a legal config must also meet before we propose or export it. AKG crashes or
        hangs on some that do not; others it accepts, and some of those it ships."""
        even_depth = (c["kL0"] == c["k0"]) | (np.gcd(c["k0"], self.k) % c["kL0"] == 0)
        yield Limit("L0 depth", "kL0 == k0, or kL0 divides k0 and k", even_depth, "true")
        unsplit = (c["mL0"] == c["m0"]) & (c["nL0"] == c["n0"])
        even = self._divides(c) & (c["m0"] % c["mL0"] == 0) & (c["n0"] % c["nL0"] == 0)
        yield Limit("L0 tiles", "a split tile divides evenly", unsplit | even, "true")
        yield Limit("UB with temporaries", "ubBytes", self.ub_bytes(c), "<=", self.chip.ub_bytes)

    def l1_bytes(self, c: Config | Columns) -> Any:
        return self.element_bytes * c["k0"] * (c["m0"] + c["n0"])

    def l0a_bytes(self, c: Config | Columns) -> Any:
        return self.element_bytes * c["mL0"] * c["kL0"]

    def l0b_bytes(self, c: Config | Columns) -> Any:
        return self.element_bytes * c["kL0"] * c["nL0"]

    def l0c_bytes(self, c: Config | Columns) -> Any:
        return ACCUMULATOR_BYTES * c["mL0"] * c["nL0"]

    def ub_bytes(self, c: Config | Columns) -> Any:
        """No less than AKG needs for one piece of the output."""
        if self.tail_text != "c":
            per_element = ACCUMULATOR_BYTES + _tail_bytes(self.tail_text, self.out_dtype)
        elif self.out_element_bytes == ACCUMULATOR_BYTES:
            per_element = ACCUMULATOR_BYTES
        else:
            # Whole tiles are narrowed on their way out of L0C, and edge tiles only in UB.
            per_element = self.out_element_bytes + ACCUMULATOR_BYTES * (1 - self._divides(c))
        if self.bias and not self.chip.split_cores:
            per_element = np.maximum(per_element, _BIAS_BYTES)
        small_inputs = self.bias + sum(node.elements < BLOCK**2 for node in self.tail.inputs)
        longer_side = np.maximum(c["mL0"], c["nL0"])
        return per_element * c["mL0"] * c["nL0"] + small_inputs * ACCUMULATOR_BYTES * longer_side

    def _divides(self, c: Config | Columns) -> Any:
        return (self.m % c["m0"] == 0) & (self.n % c["n0"] == 0)


@lru_cache(256)
def _tail_bytes(tail: str, dtype: str) -> int:
    """Per element. AKG reorders the ops and widens rows to whole tiles, so every value counts as
    a tile of the widest type, and one more is kept free."""
    graph = tail_graph(tail, dtype)
    values = [node for node in graph.nodes if node.op != "constant"]
    scratch = max(_SCRATCH_TILES.get(node.op, 0) for node in values)
    widest = max(dtypes.BYTES[node.dtype] for node in values)
    return widest * (pointwise.most_live(graph, values) + scratch + 1)
