"""Run a function written for one mixture over a batch, a tile at a time.

Plain `vmap` would hold every member's temporaries at once, run each loop until its slowest member ends,
and hand LAPACK batches that can deadlock a CPU. So `tiled` binds a primitive that absorbs every enclosing
`vmap` into one flat batch. `jax.custom_batching` could do that too, but it has no reverse mode.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxica._src.execution.kernel.batch import has_kernels
from jaxica._src.execution.platforms import with_fixed
from jaxica._src.execution.schedule import run, run_in_a_kernel
from jaxica._src.execution.sharding import layout_of, on_shards
from jaxica._src.numerics.precision import own_settings

_tiled_p = core.Primitive("jaxica_tiled")
_tiled_p.multiple_results = True


def tiled[T](function: Callable[..., T], *args: PyTree) -> T:
    """`function(*args)`, with batching and its derivatives done in tiles. It must not close over tracers."""
    batch = _map(function, *jax.tree.map(lambda x: jnp.asarray(x)[None], args))
    return jax.tree.map(lambda x: x[0], batch)


def for_each[T](function: Callable[..., T], *args: PyTree, shared: PyTree = ()) -> T:
    """`function(*member, *shared)` along the first axis of `args`: small problems inside a kernel."""
    return jax.vmap(lambda *own: tiled(function, *own, *shared))(*args)


def _map[T](function: Callable[..., T], *args: PyTree) -> T:
    members = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), args)
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*members)
    # Inside a caller's `shard_map`, every argument and result varies over the mesh axes that any does.
    leaves = jax.tree.leaves(args)
    varying = frozenset().union(*map(_varying, leaves))
    leaves = [lax.pcast(x, tuple(varying - _varying(x)), to="varying") for x in leaves]
    return jax.tree.unflatten(jax.tree.structure(result), _tiled_p.bind(*leaves, jaxpr=jaxpr))


def _varying(x: Array) -> frozenset:
    return jax.typeof(x).manual_axis_type.varying


def _shapes(first: ShapedArray, *_: ShapedArray, jaxpr: core.ClosedJaxpr) -> list[ShapedArray]:
    results = [ShapedArray((first.shape[0], *x.shape), x.dtype) for x in jaxpr.out_avals]
    if not first.manual_axis_type.varying:
        return results
    whole = NamedSharding(first.sharding.mesh, PartitionSpec())
    return [x.update(sharding=whole, manual_axis_type=first.manual_axis_type) for x in results]


def _lower(context: mlir.LoweringRuleContext, *args: Any, jaxpr: core.ClosedJaxpr, on_cpu: bool) -> Any:
    """The jaxpr knows nothing of varying axes, which make no difference to the compiled code."""
    avals = cast(list[ShapedArray], context.avals_in)
    plain = [x.update(manual_axis_type=type(x.manual_axis_type)()) for x in avals]
    function = partial(run, jaxpr=jaxpr, on_cpu=on_cpu)
    if not on_cpu and has_kernels() and not context.module_context.lowering_parameters.for_export:
        function = partial(run_in_a_kernel, jaxpr=jaxpr)
    return mlir.lower_fun(function)(context.replace(avals_in=plain), *args)


@own_settings
def _batch(
    _: object, args: Sequence[Array], axes: Sequence[int | None], *, jaxpr: core.ClosedJaxpr
) -> tuple[list, list]:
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


@own_settings
def _jvp(args: Sequence[Array], tangents: Sequence[Array], *, jaxpr: core.ClosedJaxpr) -> tuple[list, list]:
    moving = [not isinstance(t, ad.Zero) for t in tangents]
    smooth = [jnp.issubdtype(x.dtype, jnp.inexact) for x in jaxpr.out_avals]
    traced: dict[str, Any] = {}

    def forward(*member: Array) -> tuple[list[Array], list[Array | None]]:
        function = with_fixed(
            core.jaxpr_as_fun(jaxpr), [None if m else x for x, m in zip(member, moving, strict=True)]
        )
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


@own_settings
def _transpose(cotangents: Sequence[Array], *args: Array, jaxpr: core.ClosedJaxpr) -> list[Array | None]:
    known = [None if ad.is_undefined_primal(x) else x for x in args]
    shapes = [x for x, k in zip(jaxpr.in_avals, known, strict=True) if k is None]
    used = [not isinstance(x, ad.Zero) for x in cotangents]  # a loss seldom reads more than a few fields
    if not any(used):
        return [None] * len(args)

    def pull(fixed: list[Array | None], member: list[Array]) -> tuple[Array, ...]:
        function = with_fixed(core.jaxpr_as_fun(jaxpr), fixed)
        return jax.linear_transpose(lambda *x: list(compress(function(*x), used)), *shapes)(member)

    pulled = iter(_map(pull, known, list(compress(cotangents, used))))
    return [next(pulled) if x is None else None for x in known]


_tiled_p.def_impl(own_settings(lambda *args, jaxpr: jax.jit(partial(_tiled_p.bind, jaxpr=jaxpr))(*args)))
_tiled_p.def_abstract_eval(_shapes)
_tiled_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]  # `run` lowers the jaxpr itself
mlir.register_lowering(_tiled_p, partial(_lower, on_cpu=False))
mlir.register_lowering(_tiled_p, partial(_lower, on_cpu=True), platform="cpu")
batching.fancy_primitive_batchers[_tiled_p] = _batch
ad.primitive_jvps[_tiled_p] = _jvp
ad.primitive_transposes[_tiled_p] = _transpose
