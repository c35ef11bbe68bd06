"""How the jaxpr of one mixture runs over a flat batch: on lanes, in tiles, or a member at a time."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxica._src.execution.lanes import holds, on_lanes
from jaxica._src.numerics.linalg import take
from jaxica._src.numerics.precision import own_settings

_TILE_BYTES = 2**28  # for the largest temporary of a tile on an accelerator
LANES_TILE = 256  # members on a CPU: enough to keep loops full, and few enough to stay in cache
_LANE_BYTES = 18_000  # for the largest temporary of a member on lanes; beyond it, library calls are faster
LANES_FROM = (
    64  # members, below which lanes do not repay their longer compilation, or a quarter with no loops
)
_SAFE_BATCH = 8  # LAPACK batches of this size do not deadlock


def _largest_bytes(jaxpr: core.Jaxpr) -> int:
    """Of the arguments and temporaries, less the terms of sums, which are never written out."""
    stored = (e.outvars for e in jaxpr.eqns if e.primitive.name not in ("broadcast_in_dim", "mul", "slice"))
    shapes = [v.aval for v in chain(jaxpr.invars, *stored) if isinstance(v.aval, jax.core.ShapedArray)]
    own = [math.prod(x.shape) * x.dtype.itemsize for x in shapes]
    return max([1, *own, *map(_largest_bytes, core.subjaxprs(jaxpr))])


def _rows(x: Array, start: Array, count: int) -> Array:
    """`x[start : start + count]`, repeating the last row beyond the end. A gather, as XLA does not
    vectorize a CPU loop that is fused with a dynamic slice."""
    return take(x, jnp.minimum(start + jnp.arange(count), len(x) - 1))


def _member(x: Array, i: Array) -> Array:
    if x.ndim < 3 or x.size == 0:
        return x[i]
    return _rows(x.reshape(-1, *x.shape[2:]), i * x.shape[1], x.shape[1])


def _in_tiles(function: Callable[..., list[Array]], args: Sequence[Array], tile: int) -> list[Array]:
    """The last tile is filled with copies of the last member, so the function is compiled once."""
    size = len(args[0])
    if tile == size:
        return function(*args)
    starts = tile * jnp.arange(-(-size // tile))
    results = lax.map(lambda start: function(*(_rows(x, start, tile) for x in args)), starts)
    return [x.reshape(len(starts) * tile, *x.shape[2:])[:size] for x in results]


@own_settings
def run(*args: Array, jaxpr: core.ClosedJaxpr, on_cpu: bool) -> list[Array]:
    function, size = core.jaxpr_as_fun(jaxpr), len(args[0])
    if size == 0:
        return [jnp.zeros((0, *x.shape), x.dtype) for x in jaxpr.out_avals]
    if size == 1:
        return [x[None] for x in function(*(x[0] for x in args))]
    largest = _largest_bytes(jaxpr.jaxpr)
    most = LANES_TILE if on_cpu else max(_TILE_BYTES // largest, 1)
    tile = -(-size // -(-size // most))
    enough = size >= (LANES_FROM if holds(jaxpr.jaxpr, "while") else LANES_FROM // 4)
    # A program that holds another marks work that few members need, or that is itself a batch.
    if enough and largest <= _LANE_BYTES and not holds(jaxpr.jaxpr, "jaxica_tiled"):
        try:
            # An odd number of cache lines, or the rows of a small matrix would compete for the same ones.
            return _in_tiles(partial(on_lanes, jaxpr, on_cpu), args, 16 * (-(-tile // 16) | (tile > 64)))
        except Exception as error:  # lanes read what JAX does not promise to keep, so anything may be raised
            logging.getLogger("jaxica").warning("This batch runs the slower, plain way: %r", error)
    if not on_cpu:
        return _in_tiles(jax.vmap(function), args, tile)
    # Taking one member copies it. For a few long recordings, that is more than all their temporaries.
    if size <= _SAFE_BATCH and max(x.size * x.dtype.itemsize for x in args) > size**2 * 2**18:
        return jax.vmap(function)(*args)
    # One member at a time stays in cache and stops its loops as soon as it can.
    return lax.map(lambda i: function(*(_member(x, i) for x in args)), jnp.arange(size))
