"""Scatters, which derivatives make of gathers. Each element looks for the updates that reach it."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.execution.kernel.indexing import result
from jaxica._src.execution.kernel.program import Program
from jaxica._src.execution.kernel.scalars import Index, Number, apply, flattened, select, unflattened
from jaxica._src.execution.kernel.values import Value, constant, prepared, warps
from jaxica._src.execution.lane_rules import Equation

_MOST = 64  # updates that may reach one element


def targets(
    x: Array, starts: Array, updates: Array, *, dimension_numbers: tuple, mode: str, **_: object
) -> Array:
    """The flat index of each update, or -1: what the matching gather would read."""
    window, inserted, _, batching, _ = dimension_numbers
    sizes = iter(updates.shape[a] for a in window)
    return lax.gather(
        jnp.arange(x.size, dtype=jnp.int32).reshape(x.shape),
        starts,
        lax.GatherDimensionNumbers(*dimension_numbers),
        [1 if a in (*inserted, *batching) else next(sizes) for a in range(x.ndim)],
        mode=mode,
        fill_value=-1,
    )


def scattered(program: Program, e: Equation, x: Value, places: Value, updates: Value) -> Value:
    candidates, depth = None, updates.size
    if places.known:
        known = np.broadcast_to(places.at(list(np.indices(places.shape))), places.shape).ravel()
        order = np.argsort(known, stable=True)
        first, end = (np.searchsorted(known[order], np.arange(x.size), side) for side in ("left", "right"))
        depth = int((end - first).max(initial=0))
        slots = first + np.arange(min(depth, _MOST))[:, None]
        candidates = constant(
            program, np.where(slots < end, order.take(slots, mode="clip"), -1).astype(np.int32)
        )
    if depth > _MOST:
        raise NotImplementedError("a crowded scatter")
    places, updates = (prepared(program, y, depth * warps(x.size)) for y in (places, updates))

    def at(index: Index) -> Number:
        found, flat = x.at(index), flattened(index, x.shape)
        for k in range(depth):
            source = candidates.at([k, flat]) if candidates else k
            own = unflattened(apply("max", source, 0), updates.shape)
            hit = apply("le", 0, source) if candidates else apply("eq", places.at(own), flat)
            new = updates.at(own) if e.primitive.name == "scatter" else apply("add", found, updates.at(own))
            found = select(hit, new, found)
        return found

    return result(e, at, [x, *[places, updates] * depth], 4 * depth)
