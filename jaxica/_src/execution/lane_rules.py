"""Each operation on arrays, for values whose last axis runs over the members of a batch.

A value that is the same for all members keeps its own shape, so its rank tells it from one that varies.
A rule takes the equation, the number of members and the operands, of which at least one varies.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jaxtyping import PyTree

from jaxica._src.numerics.linalg import fused_sum

type Equation = core.JaxprEqn
type Variable = core.Var | core.Literal
type Rule = Callable[..., PyTree]

_REUSED = 1500  # products in a matrix product, from which its factors are computed beforehand


def aval(variable: Variable) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, variable.aval)


def varies(x: Array, variable: Variable) -> bool:
    return jnp.ndim(x) > aval(variable).ndim


def widened(x: Array, variable: Variable, size: int) -> Array:
    """`x` with a last axis of members."""
    shape = aval(variable).shape
    return x if varies(x, variable) else lax.broadcast_in_dim(x, (*shape, size), range(len(shape)))


def all_widened(values: Sequence[Array], variables: Sequence[Variable], size: int) -> list[Array]:
    return [widened(x, v, size) for x, v in zip(values, variables, strict=True)]


def bind(equation: Equation, *args: Array, **changes: object) -> PyTree:
    return equation.primitive.bind(*args, **equation.primitive.get_bind_params(equation.params | changes))


def by_vmap(equation: Equation, _: int, *args: Array) -> PyTree:
    """Right for any operation, but it may move the members to the front and back."""
    axes = [-1 if varies(x, v) else None for x, v in zip(args, equation.invars, strict=True)]
    return jax.vmap(partial(bind, equation), axes, -1)(*args)


def one_by_one(equation: Equation, size: int, *args: Array) -> PyTree:
    members = [jnp.moveaxis(x, -1, 0) for x in all_widened(args, equation.invars, size)]
    results = lax.map(lambda member: bind(equation, *member), members)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), results)


def _elementwise(equation: Equation, size: int, *args: Array) -> Array:
    shape = (*aval(equation.outvars[0]).shape, size)

    def full(x: Array, variable: Variable) -> Array:
        axes = (*range(aval(variable).ndim), *[len(shape) - 1] * varies(x, variable))
        fits = jnp.shape(x) == shape or (not axes and equation.primitive.name != "select_n")
        return x if fits else lax.broadcast_in_dim(x, shape, axes)

    return bind(equation, *map(full, args, equation.invars))


def _along_an_axis(equation: Equation, size: int, *args: Array) -> PyTree:
    return bind(equation, *all_widened(args, equation.invars, size))


def _broadcast(equation: Equation, size: int, x: Array) -> Array:
    shape = aval(equation.outvars[0]).shape
    return lax.broadcast_in_dim(x, (*shape, size), (*equation.params["broadcast_dimensions"], len(shape)))


def _reshape(equation: Equation, size: int, x: Array) -> Array:
    order = equation.params["dimensions"] if equation.primitive.name == "reshape" else None
    return lax.reshape(x, (*aval(equation.outvars[0]).shape, size), order and (*order, x.ndim - 1))


def _transpose(equation: Equation, _: int, x: Array) -> Array:
    return lax.transpose(x, (*equation.params["permutation"], x.ndim - 1))


def _gather(equation: Equation, size: int, x: Array, index: Array) -> Array:
    if varies(index, equation.invars[1]):
        return by_vmap(equation, size, x, index)
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    numbers = numbers._replace(offset_dims=(*numbers.offset_dims, aval(equation.outvars[0]).ndim))
    return bind(equation, x, index, dimension_numbers=numbers, slice_sizes=(*sizes, size))


def _total(x: Array, axes: Sequence[int]) -> Array:
    return reduce(fused_sum, sorted(axes, reverse=True), x)


def _sum(equation: Equation, _: int, x: Array) -> Array:
    return _total(x, equation.params["axes"])


def stored(x: Array) -> Array:
    """`x`, as a sum: XLA would compute anything cheaper again for each use, whatever barrier it is behind."""
    return fused_sum(lax.broadcast(x * 0.5, (2,)), 0) if jnp.issubdtype(x.dtype, jnp.inexact) else x


def _dot(equation: Equation, size: int, *args: Array) -> Array:
    summed, shared = equation.params["dimension_numbers"]
    result, left = aval(equation.outvars[0]), aval(equation.invars[0])
    shape = (*(left.shape[a] for a in summed[0]), *result.shape, size)
    place, factors = len(summed[0]) + len(shared[0]), []
    for x, variable, *sides in zip(args, equation.invars, summed, shared, strict=True):
        lead, lanes = [*sides[0], *sides[1]], varies(x, variable)
        free = [a for a in range(aval(variable).ndim) if a not in lead]
        if lanes and math.prod(shape) > max(4 * x.size, _REUSED * size):
            x = stored(x)
        x = lax.transpose(
            lax.convert_element_type(x, result.dtype), (*lead, *free, *[aval(variable).ndim] * lanes)
        )
        axes = (*range(len(lead)), *range(place, place + len(free)), *[len(shape) - 1] * lanes)
        factors.append(lax.broadcast_in_dim(x, shape, axes))
        place += len(free)
    return _total(lax.mul(*factors), range(len(summed[0])))


_ELEMENTWISE = (
    "abs add add_any and clamp complex conj convert_element_type copy div eq exp ge gt imag integer_pow "
    "is_finite le lt max min mul ne neg not or pow real rem rsqrt select_n sign sqrt square stop_gradient sub"
)
ARRAY_RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["argmax", "concatenate", "rev", "sort", "split", "stack"], _along_an_axis),
    "broadcast_in_dim": _broadcast,
    "dot_general": _dot,
    "gather": _gather,
    "reduce_sum": _sum,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
}
