"""The space of the polyhedral matmul, and its `dim` strings."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.base import Device
from tiletune.errors import InputError, shown
from tiletune.kernels import dim
from tiletune.kernels.base import Workload
from tiletune.kernels.limits import Columns, Config, Limit, Times, ceil_div
from tiletune.kernels.matmul.ascend.problem import BLOCK
from tiletune.kernels.matmul.polyhedral import candidates, cost
from tiletune.kernels.matmul.polyhedral.problem import PARAMETERS, PolyhedralProblem
from tiletune.kernels.space import Arrays, Breakdown, Space

# The groups of a dim that do not depend on the config.
_FIXED_GROUPS = {"batch": (1, 1), "block": (BLOCK, BLOCK)}


class PolyhedralSpace(Space):
    def __init__(self, workload: Workload, device: Device) -> None:
        super().__init__(workload, device)
        self.problem = PolyhedralProblem(workload, cast(AscendChip, device))

    @property
    def parameters(self) -> tuple[str, ...]:
        return PARAMETERS

    def limits(self, c: Config | Columns) -> Iterable[Limit]:
        return self.problem.limits(c)

    def candidates(self) -> Columns:
        return candidates.candidates(self.problem)

    def default(self) -> Config:
        return candidates.default(self.problem)

    def plan(self, config: Config) -> dict[str, Any]:
        p = self.problem
        loops = {axis: ceil_div(size, config[f"{axis}0"]) for axis, size in p.sizes.items()}
        share = cost.share_of(p, np.array([config["m0"]]), np.array([config["n0"]]))
        return {
            **{name: config[name] for name in PARAMETERS},
            **{f"{axis}Loop": loop for axis, loop in loops.items()},
            "coreLoop": p.batch * loops["m"] * loops["n"],
            "blockDim": share.cores.item(),
            **{f"{axis}Tail": (self.workload[axis] - 1) % config[f"{axis}0"] + 1 for axis in loops},
            "l1Bytes": p.l1_bytes(config),
            "l0aBytes": p.l0a_bytes(config),
            "l0bBytes": p.l0b_bytes(config),
            "l0cBytes": p.l0c_bytes(config),
            "ubBytes": int(p.ub_bytes(config)),
        }

    def cost(self, columns: Columns) -> Times:
        return cost.cost(self.problem, columns)

    def breakdown(self, config: Config) -> Breakdown:
        return cost.breakdown(self.problem, config)

    def execute(self, config: Config, inputs: Arrays) -> Arrays:
        from tiletune.kernels.matmul.polyhedral.execution import execute

        return execute(self.workload, self.problem.tail, config, inputs)

    def adapt(self, config: Config) -> Iterable[Config]:
        own = [] if candidates.unsafe(self.problem, config) else [config]
        return [*own, candidates.fitted(self.problem, config)]

    def akg_attrs(self, config: Config) -> dict[str, Any]:
        axes = self._dim_axes()
        if refusal := candidates.unsafe(self.problem, config):
            raise InputError(f"AKG may fail to compile this config. {refusal}")
        tiles = [
            _FIXED_GROUPS.get(axis) or (config[f"{axis}0"] // BLOCK, config[f"{axis}L0"] // BLOCK)
            for axis in axes
        ]
        # A bypass left over from a seeded entry cannot load a transposed operand.
        attrs = {"dim": dim.write_dim(tiles), "bypass": 0}
        # Hoisting keeps the buffers of every kind of edge tile alive at once, and overflows UB.
        return attrs if self.problem.divides(config) else attrs | {"enable_invariant_hoist": False}

    def config_from_akg(self, attrs: Mapping[str, Any]) -> Config:
        """`bypass` is no part of a config, so the operands are taken to go through L1."""
        groups = dict(zip(self._dim_axes(), dim.polyhedral_tiles(attrs.get("dim")), strict=False))
        if not groups:
            raise InputError(f"dim {shown(attrs['dim'])} has no tiles")
        config = {}
        for axis, size in self.problem.sizes.items():
            outer, inner = (BLOCK * n if n > 0 else size for n in groups.get(axis, (0, 0)))
            config[f"{axis}0"], config[f"{axis}L0"] = min(outer, size), min(inner, outer, size)
        return {name: config[name] for name in PARAMETERS}

    def _dim_axes(self) -> list[str]:
        """What each group of a dim tiles. A loop of one block has no group."""
        p, fields = self.problem, self.workload.fields
        if not (p.nz_a and p.nz_b and fields["dtype"] == "float16"):
            raise InputError("AKG tiles a matmul for the cube only if it is float16 and FRACTAL_NZ")
        batch = ["batch"] * (cast(int, fields.get("batch_rank", 1)) if p.batch > 1 else 0)
        outer = [axis for axis in "nm" if p.sizes[axis] > BLOCK]
        return [*batch, *outer, "block", "block", "k" if p.k > BLOCK else "block"]
