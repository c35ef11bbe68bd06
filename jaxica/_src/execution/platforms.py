"""Choices between a CPU and an accelerator, made when a program is lowered for one.

`lax.platform_dependent` traces every branch, which a CPU's first call would wait for. This primitive traces
the accelerator's only if it is needed.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jaxtyping import PyTree

from jaxica._src.numerics.precision import own_settings

type Flat = Callable[..., list[Array]]

by_platform_p = core.Primitive("jaxica_by_platform")
by_platform_p.multiple_results = True


def by_platform[T](cpu: Callable[..., T], accelerator: Callable[..., T], *args: PyTree) -> T:
    """One of them on `args`. They give floats of the same shapes, and must not close over tracers."""
    leaves, tree = jax.tree.flatten(args)
    jaxpr, result = jax.make_jaxpr(cpu, return_shape=True)(*args)

    def other(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(accelerator(*jax.tree.unflatten(tree, leaves)))

    return jax.tree.unflatten(
        jax.tree.structure(result), by_platform_p.bind(*leaves, jaxpr=jaxpr, other=other)
    )


def chosen(on_cpu: bool, jaxpr: core.ClosedJaxpr, other: Flat) -> Flat:
    return own_settings(core.jaxpr_as_fun(jaxpr) if on_cpu else other)


def program_for(on_cpu: bool, jaxpr: core.ClosedJaxpr, other: Flat) -> core.ClosedJaxpr:
    return jaxpr if on_cpu else jax.make_jaxpr(own_settings(other))(*jaxpr.in_avals)


def _transformed[T](rule: Callable[..., T], params: dict, *args: PyTree) -> T:
    """`rule(function, *args)` for whichever function will be chosen."""
    return by_platform(partial(rule, chosen(True, **params)), partial(rule, chosen(False, **params)), *args)


def _batch(
    _: object, args: Sequence[Array], axes: Sequence[int | None], **params: PyTree
) -> tuple[list, list]:
    if all(axis is None for axis in axes):
        return by_platform_p.bind(*args, **params), [None] * len(params["jaxpr"].out_avals)
    results = _transformed(lambda function, *args: jax.vmap(function, tuple(axes))(*args), params, *args)
    return results, [0] * len(results)


def with_fixed(function: Flat, fixed: Sequence[Array | None]) -> Flat:
    """As a function of the arguments that are `None` in `fixed`."""

    def restricted(*free: Array) -> list[Array]:
        rest = iter(free)
        return function(*(next(rest) if x is None else x for x in fixed))

    return restricted


def _jvp(args: Sequence[Array], tangents: Sequence[Array], **params: PyTree) -> tuple[list, list]:
    moving = [i for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)]

    def push(function: Flat, args: list[Array], changes: list[Array]) -> list[Array]:
        function = with_fixed(function, [None if i in moving else x for i, x in enumerate(args)])
        return jax.linearize(function, *(args[i] for i in moving))[1](*changes)

    return by_platform_p.bind(*args, **params), _transformed(
        push, params, list(args), [tangents[i] for i in moving]
    )


def _transpose(cotangents: Sequence[Array], *args: Array, **params: PyTree) -> list[Array | None]:
    known = [None if ad.is_undefined_primal(x) else x for x in args]
    shapes = [x for x, k in zip(params["jaxpr"].in_avals, known, strict=True) if k is None]

    def pull(function: Flat, known: list[Array | None], cotangents: list[Array]) -> tuple[Array, ...]:
        return jax.linear_transpose(with_fixed(function, known), *shapes)(cotangents)

    pulled = iter(_transformed(pull, params, known, [ad.instantiate_zeros(x) for x in cotangents]))
    return [next(pulled) if x is None else None for x in known]


def _lowered(*args: Array, on_cpu: bool, **params: PyTree) -> list[Array]:
    return chosen(on_cpu, **params)(*args)


by_platform_p.def_impl(lambda *args, **params: jax.jit(partial(by_platform_p.bind, **params))(*args))
by_platform_p.def_abstract_eval(lambda *_, jaxpr, other: jaxpr.out_avals)
by_platform_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]  # it lowers the jaxpr itself
mlir.register_lowering(by_platform_p, mlir.lower_fun(partial(_lowered, on_cpu=False)))
mlir.register_lowering(by_platform_p, mlir.lower_fun(partial(_lowered, on_cpu=True)), platform="cpu")
batching.fancy_primitive_batchers[by_platform_p] = _batch
ad.primitive_jvps[by_platform_p] = _jvp
ad.primitive_transposes[by_platform_p] = _transpose
