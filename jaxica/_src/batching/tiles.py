"""Run a function written for one mixture over a batch, a tile at a time.

Plain `vmap` would hold every member's temporaries at once, run each loop until its slowest member ends,
and hand LAPACK batches that can deadlock a CPU. So `tiled` binds a primitive that absorbs every enclosing
`vmap` into one flat batch. `jax.custom_batching` could do that too, but it has no reverse mode.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxica._src.batching.lanes import on_members
from jaxica._src.batching.sharding import layout_of, on_shards
from jaxica._src.linalg import take

T = TypeVar("T")

_TILE_BYTES = 2**28  # for the largest temporary of a tile on an accelerator
LANES_TILE = 256  # members on a CPU: enough to keep loops full, and few enough to stay in cache
_LANE_BYTES = 10_000  # for the largest temporary of a member on lanes; beyond it, library calls are faster
LANES_FROM = 64  # members, below which lanes do not repay their longer compilation
_SAFE_BATCH = 8  # LAPACK batches of this size do not deadlock

_tiled_p = core.Primitive("jaxica_tiled")
_tiled_p.multiple_results = True


def tiled(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, with batching and its derivatives done in tiles. It must not close over tracers."""
    batch = _map(function, *jax.tree.map(lambda x: jnp.asarray(x)[None], args))
    return jax.tree.map(lambda x: x[0], batch)


def _map(function: Callable[..., T], *args: Any) -> T:
    members = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), args)
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*members)
    return jax.tree.unflatten(jax.tree.structure(result), _tiled_p.bind(*jax.tree.leaves(args), jaxpr=jaxpr))


def _largest_bytes(jaxpr: Any) -> int:
    """Of the arguments and temporaries, less the terms of sums, which are never written out."""
    stored = (e.outvars for e in jaxpr.eqns if e.primitive.name not in ("broadcast_in_dim", "mul", "slice"))
    shapes = [v.aval for v in chain(jaxpr.invars, *stored) if hasattr(v.aval, "shape")]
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


def _run(*args: Array, jaxpr: Any, on_cpu: bool) -> list[Array]:
    function, size = core.jaxpr_as_fun(jaxpr), len(args[0])
    if size == 0:
        return [jnp.zeros((0, *x.shape), x.dtype) for x in jaxpr.out_avals]
    if size == 1:
        return [x[None] for x in function(*(x[0] for x in args))]
    largest = _largest_bytes(jaxpr.jaxpr)
    most = LANES_TILE if on_cpu else max(_TILE_BYTES // largest, 1)
    tile = -(-size // -(-size // most))
    if size >= LANES_FROM and largest <= _LANE_BYTES:
        # An odd number of cache lines, or the rows of a small matrix would all compete for the same ones.
        return _in_tiles(partial(on_members, jaxpr, on_cpu), args, 16 * (-(-tile // 16) | 1))
    if not on_cpu:
        return _in_tiles(jax.vmap(function), args, tile)
    # Taking one member copies it. For a few long recordings, that is more than all their temporaries.
    if size <= _SAFE_BATCH and max(x.size * x.dtype.itemsize for x in args) > size**2 * 2**18:
        return jax.vmap(function)(*args)
    # One member at a time stays in cache and stops its loops as soon as it can.
    return lax.map(lambda i: function(*(_member(x, i) for x in args)), jnp.arange(size))


def _shapes(*args: Any, jaxpr: Any) -> list[Any]:
    return [jax.core.ShapedArray((args[0].shape[0], *x.shape), x.dtype) for x in jaxpr.out_avals]


def _batch(_: Any, args: Sequence[Array], axes: Sequence[int | None], *, jaxpr: Any) -> tuple[list, list]:
    if all(axis is None for axis in axes):
        results = _tiled_p.bind(*args, jaxpr=jaxpr)
        return results, [None] * len(results)
    args = jax.vmap(lambda *x: x, in_axes=tuple(axes))(*args)

    def flat(*args: Array) -> list[Array]:
        outer, inner = args[0].shape[:2]
        results = _tiled_p.bind(*(x.reshape(outer * inner, *x.shape[2:]) for x in args), jaxpr=jaxpr)
        return [x.reshape(outer, inner, *x.shape[1:]) for x in results]

    layout = layout_of(max(args, key=lambda x: x.size), 1)
    results = on_shards(flat, layout, layout.spec[:1], args) if layout and layout.spec[0] else flat(*args)
    return results, [0] * len(results)


def _restrict(jaxpr: Any, fixed: Sequence[Any]) -> Callable[..., list[Array]]:
    """`jaxpr` as a function of the arguments that are `None` in `fixed`."""

    def function(*free: Array) -> list[Array]:
        rest = iter(free)
        return core.jaxpr_as_fun(jaxpr)(*(next(rest) if x is None else x for x in fixed))

    return function


def _jvp(args: Sequence[Array], tangents: Sequence[Any], *, jaxpr: Any) -> tuple[list, list]:
    moving = [not isinstance(t, ad.Zero) for t in tangents]
    smooth = [jnp.issubdtype(x.dtype, jnp.inexact) for x in jaxpr.out_avals]
    traced: dict[str, Any] = {}

    def forward(*member: Array) -> tuple[list[Array], list[Array | None]]:
        function = _restrict(jaxpr, [None if m else x for x, m in zip(member, moving, strict=True)])
        results, linear = jax.linearize(function, *(x for x, m in zip(member, moving, strict=True) if m))
        residuals, traced["linear"] = jax.tree.flatten(linear)
        # A residual that is an argument (the samples, above all) is passed on and not copied.
        traced["source"] = [next((i for i, x in enumerate(member) if x is r), None) for r in residuals]
        return results, [r if i is None else None for r, i in zip(residuals, traced["source"], strict=True)]

    def push(residuals: list[Array], directions: list[Array]) -> list[Array | None]:
        moved = jax.tree.unflatten(traced["linear"], residuals)(*directions)
        return [x if s else None for x, s in zip(moved, smooth, strict=True)]

    results, residuals = _map(forward, *args)
    residuals = [r if i is None else args[i] for r, i in zip(residuals, traced["source"], strict=True)]
    moved = _map(push, residuals, [t for t, m in zip(tangents, moving, strict=True) if m])
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, [zero if t is None else t for t, zero in zip(moved, zeros, strict=True)]


def _transpose(cotangents: Sequence[Any], *args: Any, jaxpr: Any) -> list[Array | None]:
    known = [None if ad.is_undefined_primal(x) else x for x in args]
    shapes = [x for x, k in zip(jaxpr.in_avals, known, strict=True) if k is None]

    def pull(fixed: list[Array | None], member: list[Array]) -> tuple[Array, ...]:
        return jax.linear_transpose(_restrict(jaxpr, fixed), *shapes)(member)

    pulled = iter(_map(pull, known, [ad.instantiate_zeros(x) for x in cotangents]))
    return [next(pulled) if x is None else None for x in known]


_tiled_p.def_impl(lambda *args, jaxpr: jax.jit(partial(_tiled_p.bind, jaxpr=jaxpr))(*args))
_tiled_p.def_abstract_eval(_shapes)
_tiled_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]  # `_run` lowers the jaxpr itself
mlir.register_lowering(_tiled_p, mlir.lower_fun(partial(_run, on_cpu=False)))
mlir.register_lowering(_tiled_p, mlir.lower_fun(partial(_run, on_cpu=True)), platform="cpu")
batching.fancy_primitive_batchers[_tiled_p] = _batch
ad.primitive_jvps[_tiled_p] = _jvp
ad.primitive_transposes[_tiled_p] = _transpose
