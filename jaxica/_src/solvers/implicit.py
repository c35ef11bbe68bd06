"""Derivatives of a solution from the equation that it satisfies, whatever iteration found it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.numerics.precision import epsilon, own_settings
from jaxica._src.solvers.krylov import krylov
from jaxica._src.types import Operator

type Condition = Callable[[Array, PyTree], Array]
type Solver = Callable[[Operator, Array, PyTree], Array]

DENSE_LIMIT = 600  # unknowns up to which a linear system is formed and factorized


def linear_solve(operator: Operator, b: Array, _: PyTree = None) -> Array:
    """Solve with the operator's matrix if it is small, else by conjugate gradients (it must be definite)."""
    if b.size > DENSE_LIMIT:
        return krylov(operator, b, epsilon(b) ** 0.7, 10 * b.size).x
    columns = lax.map(operator, jnp.eye(b.size, dtype=b.dtype).reshape(b.size, *b.shape), batch_size=64)
    return jnp.linalg.solve(columns.reshape(b.size, b.size).T, b.ravel()).reshape(b.shape)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _root(condition: Condition, solve: Solver, x: Array, parameters: PyTree) -> Array:
    return x


@_root.defjvp
@own_settings
def _root_jvp(condition: Condition, solve: Solver, primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    x, parameters = _root(condition, solve, *primals), primals[1]
    push = jax.jvp(partial(condition, x), (parameters,), (tangents[1],))[1]
    jacobian = jax.linearize(lambda x: condition(x, parameters), x)[1]

    def finite_solve(operator: Operator, b: Array) -> Array:
        # A failed fit has a singular Jacobian. Its result is masked later, but 0 * NaN is still NaN.
        step = solve(operator, b, parameters)
        return jnp.where(jnp.isfinite(step).all(), step, 0)

    return x, -lax.custom_linear_solve(jacobian, push, finite_solve, finite_solve)


def implicit_root(condition: Condition, x: Array, parameters: PyTree, solve: Solver = linear_solve) -> Array:
    """Return `x` with the derivatives, of any order, of the root of `condition(x, parameters)`.

    `condition` is only traced under differentiation, and every array that it reads must come through
    `parameters`. `solve(operator, b, parameters)` inverts its Jacobian in `x`, or the transpose.
    """
    return _root(condition, solve, lax.stop_gradient(x), parameters)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivatives(function: Callable[..., PyTree], value: PyTree, *args: PyTree) -> PyTree:
    """`value`, which equals `function(*args)`: the function is run only if derivatives are asked for."""
    return value


@with_derivatives.defjvp
@own_settings
def _with_derivatives_jvp(
    function: Callable[..., PyTree], primals: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    return jax.jvp(function, primals[1:], tangents[1:])
