"""How one mixture's jaxpr runs over a flat batch: in a kernel, on lanes, in tiles, or a member at a time."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxica._src.execution.kernel.batch import on_blocks
from jaxica._src.execution.lane_rules import Variable
from jaxica._src.execution.lanes import holds, on_lanes
from jaxica._src.execution.memory import tile_bytes
from jaxica._src.execution.platforms import by_platform_p, program_for
from jaxica._src.numerics.linalg import take
from jaxica._src.numerics.precision import own_settings

LANES_TILE = 256  # members on a CPU: enough to keep loops full, and few enough to stay in cache
_LANE_BYTES = 18_000  # for the largest temporary of a member on lanes; beyond it, library calls are faster
LANES_FROM = 64  # members, below which lanes do not repay compiling their loops
_SAFE_BATCH = 8  # LAPACK batches of this size do not deadlock
_FUSED = "broadcast_in_dim", "convert_element_type", "mul", "select_n", "slice", "stop_gradient"


def _bytes(variables: Iterable[Variable]) -> Iterator[int]:
    """Of a complex array, each part counts on its own."""
    shapes = (v.aval for v in variables if isinstance(v.aval, jax.core.ShapedArray))
    return (
        math.prod(x.shape) * x.dtype.itemsize // (1 + (jnp.issubdtype(x.dtype, jnp.complexfloating)))
        for x in shapes
    )


def _largest_bytes(jaxpr: core.Jaxpr, on_cpu: bool) -> int:
    """Of the temporaries, less views and the terms of sums, which are never written out."""
    sizes = [1]
    for e in jaxpr.eqns:
        chosen = e.primitive is by_platform_p
        inner = [program_for(on_cpu, **e.params).jaxpr] if chosen else list(core.jaxprs_in_params(e.params))
        sizes += [_largest_bytes(program, on_cpu) for program in inner]
        sizes += [] if inner or e.primitive.name in _FUSED else _bytes(e.outvars)
    return max(sizes)


def _rows(x: Array, start: Array, count: int) -> Array:
    """`x[start : start + count]`, repeating the last row beyond the end. A gather, as XLA does not
    vectorize a CPU loop that is fused with a dynamic slice."""
    return take(x, jnp.minimum(start + jnp.arange(count), len(x) - 1))


def member(x: Array, i: Array) -> Array:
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
def run_in_a_kernel(*args: Array, jaxpr: core.ClosedJaxpr) -> list[Array]:
    """Or as on any accelerator, if the program has no loop to gain by it or does not fit one."""
    size = len(args[0])
    if size and holds(jaxpr.jaxpr, "while"):
        copied = sum(x.size * x.dtype.itemsize for x in args if jnp.iscomplexobj(x))  # as two real arrays
        try:
            return _in_tiles(partial(on_blocks, jaxpr), args, -(-size // (copied // tile_bytes() + 1)))
        except NotImplementedError as error:
            logging.getLogger("jaxica").debug("No kernel takes %s.", error)
        except Exception as error:  # as with lanes
            logging.getLogger("jaxica").warning("This batch runs without its kernel: %r", error)
    return run(*args, jaxpr=jaxpr, on_cpu=False)


@own_settings
def run(*args: Array, jaxpr: core.ClosedJaxpr, on_cpu: bool) -> list[Array]:
    function, size = core.jaxpr_as_fun(jaxpr), len(args[0])
    if size == 0:
        return [jnp.zeros((0, *x.shape), x.dtype) for x in jaxpr.out_avals]
    largest = _largest_bytes(jaxpr.jaxpr, on_cpu)
    most = LANES_TILE if on_cpu else max(tile_bytes() // largest, 1)
    tile = -(-size // -(-size // most))
    enough = not on_cpu or size >= (LANES_FROM if holds(jaxpr.jaxpr, "while") else LANES_FROM // 4)
    # A program that holds another marks work that few members need, or that is itself a batch.
    if (
        enough
        and max(largest, *_bytes(jaxpr.jaxpr.invars)) <= _LANE_BYTES
        and not holds(jaxpr.jaxpr, "jaxica_tiled")
    ):
        try:
            # An odd number of cache lines, or the rows of a small matrix would compete for the same ones.
            width = 16 * (-(-tile // 16) | (tile > 64)) if on_cpu else tile
            return _in_tiles(partial(on_lanes, jaxpr, on_cpu), args, width)
        except Exception as error:  # lanes read what JAX does not promise to keep, so anything may be raised
            logging.getLogger("jaxica").warning("This batch runs the slower, plain way: %r", error)
    if size == 1:
        return [x[None] for x in function(*(x[0] for x in args))]
    if not on_cpu:
        return _in_tiles(jax.vmap(function), args, tile)
    # Taking one member copies it. For a few long recordings, that is more than all their temporaries.
    if size <= _SAFE_BATCH and max(x.size * x.dtype.itemsize for x in args) > size**2 * 2**18:
        return jax.vmap(function)(*args)
    # One member at a time stays in cache and stops its loops as soon as it can.
    return lax.map(lambda i: function(*(member(x, i) for x in args)), jnp.arange(size))
