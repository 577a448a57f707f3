"""The space of an elementwise graph: a tile per loop, and single or double buffering."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tiletune.devices.ascend import vector
from tiletune.devices.ascend.chip import AscendChip
from tiletune.dtypes import BYTES
from tiletune.errors import InputError
from tiletune.kernels.base import Workload
from tiletune.kernels.elementwise.ascend import akg
from tiletune.kernels.elementwise.ascend.cost import Estimate, estimate, launch_of
from tiletune.kernels.elementwise.ascend.nest import stored_name
from tiletune.kernels.elementwise.ascend.tiling import Tiling, tilings_of
from tiletune.kernels.elementwise.kernel import graph_of
from tiletune.kernels.limits import Columns, Config, Limit, Times, count, take
from tiletune.kernels.space import Arrays, Breakdown, Space

if TYPE_CHECKING:
    from tiletune.devices.ascend.simulation import Timeline

CHUNK = 16384  # configs per call of the model, so that its columns stay in cache


class LoopSpace(Space):
    """A graph that is no single nest runs as several kernels. The config then tiles the one that
    moves the most data, and the others keep their default."""

    device: AscendChip

    def __init__(self, workload: Workload, device: AscendChip) -> None:
        super().__init__(workload, device)
        self._all, self._doubt = tilings_of(
            graph_of(workload), workload["merge_axes"], device.ub_bytes
        )
        self.tiling = max(self._all, key=_moved_bytes) if len(self._all) > 1 else self._all[0]

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.tiling.parameters

    def _split(self, c: Config | Columns) -> tuple[list[Any], Any]:
        *tiles, double_buffer = (c[name] for name in self.parameters)
        return tiles, double_buffer

    def _joined(self, tiles: Iterable[Any], double_buffer: Any) -> dict[str, Any]:
        return dict(zip(self.parameters, (*tiles, double_buffer), strict=True))

    def limits(self, c: Config | Columns) -> Iterable[Limit]:
        return self.tiling.limits(*self._split(c))

    def candidates(self) -> Columns:
        tiles = self.tiling.lattice()
        double_buffer = np.tile([0, 1], len(tiles[0]) if tiles else 1)
        return self._joined((np.repeat(column, 2) for column in tiles), double_buffer)

    def contenders(self) -> Iterator[Columns]:
        candidates = self.candidates()
        for start in range(0, count(candidates), CHUNK):
            if count(legal := self.legal(take(candidates, slice(start, start + CHUNK)))):
                yield legal

    def default(self) -> Config:
        return self._joined(*self.tiling.default(self.device.vector_cores))

    def adapt(self, config: Config) -> Iterator[Config]:
        if config.keys() == set(self.parameters):
            tiles, double_buffer = self._split(config)
            loops = zip(tiles, self.tiling.smallest, self.tiling.nest.sizes, strict=True)
            fitted = (size if t >= size else max(step, t - t % step) for t, step, size in loops)
            yield self._joined(fitted, double_buffer)

    def plan(self, config: Config) -> dict[str, Any]:
        tiles, double_buffer = self._split(config)
        nest, launch = self.tiling.nest, launch_of(self.device, self.tiling, tiles)
        return {
            **self._joined(tiles, double_buffer),
            "blockDim": int(launch.cores),
            "tasksPerCore": int(launch.tasks_per_core),
            "loopSizes": list(nest.sizes),
            "loopCounts": launch.counts,
            "loopTails": launch.tails,
            "parallelLoops": nest.parallel,
            "reducedLoops": len(nest.reduced),
            "kernels": len(self._all),
            "ubBytes": self.tiling.buffers.total_bytes(tiles, double_buffer),
            "buffers": self.tiling.buffers.listing(tiles, double_buffer),
        }

    def cost(self, columns: Columns) -> Times:
        tiles, double_buffer = self._split(columns)
        time_us = estimate(self.device, self.tiling, tiles, double_buffer).time_us
        # A tile that ends inside a block is legal, and AKG ships some. It works on padded buffers,
        # so it is never rated above the tile that fills them, and the search can leave it out.
        aligned = self.tiling.aligned(tiles)
        if not all(map(np.array_equal, tiles, aligned)):
            filled = estimate(self.device, self.tiling, aligned, double_buffer)
            time_us = np.maximum(time_us, filled.time_us)
        return np.asarray(time_us + self._other_kernels_us)

    @cached_property
    def _other_kernels_us(self) -> float:
        others = (tiling for tiling in self._all if tiling is not self.tiling)
        cores = self.device.vector_cores
        return sum(float(self._estimate(one, *one.default(cores)).time_us) for one in others)

    def _estimate(self, tiling: Tiling, tiles: list[int], double_buffer: int) -> Estimate:
        return estimate(self.device, tiling, list(map(np.int64, tiles)), double_buffer)

    def breakdown(self, config: Config) -> Breakdown:
        chip, nest, steps = self.device, self.tiling.nest, self.tiling.steps
        found = self._estimate(self.tiling, *self._split(config))
        per_core, read = int(found.launch.tasks_per_core), found.gm_read_bytes + found.l2_read_bytes
        shares = np.clip(found.launch.tasks / per_core - np.arange(chip.vector_cores), 0, 1)
        widest = max(2, *(value.width for value in steps.values))
        pipes = {"MTE2": found.load_us, "V": found.vector_us, "MTE3": found.store_us}
        return Breakdown(
            pipe_us={pipe: float(busy_us) for pipe, busy_us in pipes.items()},
            core_us=(shares * found.core_us).tolist(),
            launch_us=float(vector.launch_us(chip, found.launch.cores)),
            l2_hit_rate=float(found.l2_read_bytes / read) if read else None,
            operations=float(sum(nest.elements(one.layout) for one in steps.instructions)),
            compulsory_bytes=float(_moved_bytes(self.tiling)),
            peak_operations_per_us=chip.vector_cores
            * chip.clock_mhz
            * vector.REPEAT_BYTES
            / widest,
            peak_bytes_per_us=chip.gm_bytes_per_us,
        )

    def simulate(self, config: Config) -> "Timeline":
        from tiletune.kernels.elementwise.ascend.simulate import simulate

        if len(self._all) > 1:
            raise InputError(
                f"this graph runs as {len(self._all)} kernels; only one can be simulated"
            )
        return simulate(self.device, self.tiling, *self._split(config))

    def execute(self, config: Config, inputs: Arrays) -> Arrays:
        from tiletune.kernels.elementwise.ascend.execute import execute

        if len(self._all) == 1:
            return execute(self.tiling.nest, self._split(config)[0], inputs)
        memory = dict(inputs)
        for tiling in self._all:
            tuned = tiling is self.tiling
            tiles, _ = self._split(config) if tuned else tiling.default(self.device.vector_cores)
            memory |= execute(tiling.nest, tiles, memory)
        return {out.name: memory[stored_name(out.node)] for out in graph_of(self.workload).outputs}

    def akg_attrs(self, config: Config) -> dict[str, Any]:
        tiles, double_buffer = self._split(config)
        dim = akg.dim_of(self.tiling.nest, self._akg_order(), tiles)
        # Hoisting keeps broadcast tiles and half of an edge tile alive beside all others, in as
        # many copies as the loops have cases. No plan can foresee that.
        attrs = {"dim": dim, "enable_invariant_hoist": False}
        # AKG double-buffers unless told not to; if a seeded attribute does, the tiles still fit.
        return attrs if double_buffer else attrs | {"enable_double_buffer": False}

    def config_from_akg(self, attrs: Mapping[str, Any]) -> Config:
        tiles = akg.tiles_of(self.tiling.nest, self._akg_order(), attrs.get("dim"))
        fits_twice = self.tiling.buffers.total_bytes(tiles, 1) <= self.device.ub_bytes
        config = self._joined(
            tiles, int(fits_twice and bool(attrs.get("enable_double_buffer", True)))
        )
        # Our limits hold for any order of ops, so they refuse some tilings that AKG accepts. Its
        # own entries were tuned on the first generation, and are left alone there.
        refusal = self.refusal(config)
        tuned_here = self.device.family == "910"
        if refusal and tuned_here and _least_bytes(self.tiling, tiles) <= self.device.ub_bytes:
            raise InputError(f"its dim is outside the tilings that we can vouch for ({refusal})")
        return config

    def _akg_order(self) -> tuple[int, ...]:
        if self._doubt:
            raise InputError(self._doubt)
        return self.tiling.akg_orders[0]


def _moved_bytes(tiling: Tiling) -> int:
    transfers = tiling.steps.loads + tiling.steps.stores
    return sum(tiling.nest.elements(one.layout) * one.width for one in transfers)


def _least_bytes(tiling: Tiling, tiles: list[int]) -> int:
    """What any compiler needs: the operands of one op at once. 0 if the tiles may be misread."""
    nest = tiling.nest
    if len(tiling.akg_orders) > 1:
        return 0
    sizes = {
        position: math.prod(tiles[loop] for loop in layout)
        * BYTES[nest.graph.nodes[position].dtype]
        for position, layout in nest.layouts.items()
    }
    return max(
        (sum(sizes[arg] for arg in set(nest.graph.nodes[p].args)) for p in nest.computed), default=0
    )
