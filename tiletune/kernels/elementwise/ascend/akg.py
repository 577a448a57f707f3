"""The order in which AKG reads a nest's tiles from `dim`, and when that cannot be foreseen.

AKG orders loops with a polyhedral scheduler. Loops that every op shares come first, as they lie
in memory; that much is certain. Where the rest depends on the scheduler's tie-breaks, we keep
every order that it was seen to choose, and a tiling has to fit whichever of them applies.
"""

from collections.abc import Sequence
from itertools import combinations, permutations
from typing import Any

import numpy as np

from tiletune.errors import InputError
from tiletune.kernels.dim import polyhedral_tiles, write_dim
from tiletune.kernels.elementwise.ascend.axes import is_loaded, is_view
from tiletune.kernels.elementwise.ascend.nest import Layout, Nest, downstream

UNTILED = 65535  # what AKG gives a loop without a tile
MAX_DOUBTFUL_LOOPS = 3


def loop_orders(nest: Nest, merge: bool) -> list[Layout]:
    """The likeliest order first. Raises `InputError` with the reason if we cannot tell."""
    if not nest.sizes:
        raise InputError("the kernel has no loop to tile")
    if reason := _reshape_doubt(nest, merge) or _fusion_doubt(nest):
        raise unforeseeable(reason)
    spans = [set(nest.layouts[position]) for position in nest.computed]
    shared = tuple(loop for loop in range(nest.kept) if all(loop in span for span in spans))
    rest = [loop for loop in range(len(nest.sizes)) if loop not in shared]
    rest.sort(key=lambda loop: (loop >= nest.kept, nest.sizes[loop] if loop < nest.kept else 0))
    if nest.whole_rows and len(shared) == nest.kept:
        return [(*shared, *rest)]
    if len(rest) > MAX_DOUBTFUL_LOOPS or (nest.whole_rows and len(rest) > 1):
        raise unforeseeable("its ops run over different loops, which AKG orders as it sees fit")
    orders = [(*shared, *others) for others in permutations(rest)]
    full = {layout for layout in nest.layouts.values() if len(layout) == len(nest.sizes)}
    if len(full) > 1 or _reduces_in_any_order(nest):
        orders = _exceptional_order(nest) + orders + sorted(full)
    return list(dict.fromkeys(orders))


def _reduces_in_any_order(nest: Nest) -> bool:
    """AKG treats reduced loops like kept ones if there are several, or if it adds atomically. An
    atomic sum always ends in an assignment."""
    assigns = any(output.in_place for output in nest.graph.outputs)
    return len(nest.reduced) > 1 or (assigns and bool(nest.reduced) and len(nest.sizes) > 2)


def _exceptional_order(nest: Nest) -> list[Layout]:
    """The two patterns in which AKG was seen to follow an operand's layout."""
    nodes, layouts, computed = nest.graph.nodes, nest.layouts, nest.computed
    last = nodes[computed[-1]]
    if len(nest.sizes) == 2 and last.kind == "transpose":
        return [layouts[last.args[0]]]
    fused = any(node.kind == "reduce" and node.args[0] in computed for node in nodes)
    broadcasts = any(0 < len(layouts[p]) < 3 for p in layouts if is_loaded(nest.graph, nodes[p]))
    return [nest.natural] if len(nest.sizes) == 3 and fused and not broadcasts else []


def unforeseeable(reason: str) -> InputError:
    return InputError(f"AKG's loops cannot be derived with confidence: {reason}")


def as_read(nest: Nest, tiles: Sequence[Any], written: Layout, read: Layout) -> list[Any]:
    """The tiles that AKG uses if they are written in one order and it reads them in another."""
    given = dict(zip(read, written, strict=True))
    return [np.minimum(tiles[given[loop]], size) for loop, size in enumerate(nest.sizes)]


def dim_of(nest: Nest, order: Layout, tiles: Sequence[int]) -> str:
    # AKG lays the sweeps over a row end to end in one loop, and the tile has to span them all.
    sweeps = 1 + sum(nest.graph.nodes[position].kind == "reduce" for position in nest.layouts)
    return write_dim(
        (
            max(UNTILED, sweeps * tiles[loop])
            if nest.whole_rows and loop >= nest.kept
            else tiles[loop],
            1,
        )
        for loop in order
    )


def tiles_of(nest: Nest, order: Layout, dim: object) -> list[int]:
    given = dict(zip(order, (outer for outer, _ in polyhedral_tiles(dim)), strict=False))
    return [
        min(size, given[loop] if given.get(loop, 0) > 0 else UNTILED)
        for loop, size in enumerate(nest.sizes)
    ]


def _reshape_doubt(nest: Nest, merge: bool) -> str | None:
    """AKG removes a reshape by changing the shapes on one side of it, if ops there allow."""
    graph = nest.graph
    if any(node.kind == "transpose" and is_view(graph, node) for node in graph.nodes):
        return "a FRACTAL_NZ conversion pads its tensor"
    fixed = downstream(
        graph, [p for p in nest.computed if graph.nodes[p].kind in ("reduce", "transpose")]
    )
    for position in nest.layouts:
        node = graph.nodes[position]
        if node.kind != "reshape" or is_loaded(graph, node):
            continue
        before, after = ([n for n in one.shape if n > 1] for one in (*graph.operands(node), node))
        if before != after and (not merge or nest.whole_rows):
            return "it reshapes a computed tensor whose axes AKG does not merge"
        if position in fixed and _feeds_fixed_shape(nest, position) and merge:
            return "it reshapes a tensor between two reductions or transposes"
    return None


def _feeds_fixed_shape(nest: Nest, position: int) -> bool:
    return any(
        nest.graph.nodes[user].kind in ("reduce", "transpose")
        or len(nest.layouts[user]) > len(nest.layouts[position])
        for user in downstream(nest.graph, [position])
    )


def _fusion_doubt(nest: Nest) -> str | None:
    graph, spans = nest.graph, {frozenset(nest.layouts[position]) for position in nest.computed}
    before_reduction = [span for span in spans if span != frozenset(range(nest.kept))]
    if any(not (a <= b or b <= a) for a, b in combinations(before_reduction, 2)):
        return "it computes on both row and column vectors, and AKG skews the loops to fuse them"
    # Ops that exchange no results become separate nests, and all of them read the same dim.
    groups: list[set[int]] = []
    computed = set(nest.computed)
    for position in nest.layouts:
        linked = [group for group in groups if group.intersection(graph.nodes[position].args)]
        if linked or position in computed:
            groups = [group for group in groups if group not in linked] + [
                {position}.union(*linked)
            ]
    if len({_extent(nest, group) for group in groups}) > 1:
        return "it has independent parts with different loops"
    return None


def _extent(nest: Nest, group: set[int]) -> tuple[frozenset[int], ...]:
    """The loops that some op of the group has, and those that all have."""
    spans = [frozenset(nest.layouts[position]) for position in group]
    read = [frozenset(nest.layouts[arg]) for p in group for arg in nest.graph.nodes[p].args]
    return frozenset().union(*spans, *read), frozenset.intersection(*spans)
