"""Levenberg-Marquardt on a manifold that the caller describes."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jaxica._src.execution.definite import solve_vector
from jaxica._src.execution.loops import iterate, select
from jaxica._src.numerics.linalg import add_diagonal
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.krylov import krylov
from jaxica._src.types import Count, Flag, Operator, Scalar


def _damped(normal: Array | Operator, damping: Scalar, descent: Array) -> tuple[Array, Scalar]:
    if callable(normal):
        move = krylov(lambda x: normal(x) + damping * x, descent, 1e-3, 100).x
    else:
        move = solve_vector(add_diagonal(normal, damping), descent.ravel()).reshape(descent.shape)
    return move, (move * (descent + damping * move)).sum()


class Problem(NamedTuple):
    """Least squares on data of unit size. Each function takes a point first and the data last."""

    cost: Callable[[PyTree, PyTree], Array]
    """The sum of squared residuals."""
    linearize: Callable[[PyTree, Array, PyTree], tuple[Array, PyTree]]
    """`-J^T r` and `J^T J`, whose diagonal is of order one, as a matrix or an operator.

    Its second argument says that the residual has stopped shrinking fast, where the full Hessian does better.
    """
    retract: Callable[[PyTree, Array, PyTree], PyTree]
    final: Callable[[PyTree], Array | bool] = lambda _: True
    """Whether a descent may end at this point."""
    solve: Callable[[PyTree, Scalar, Array], tuple[Array, Scalar]] = _damped
    """The step and the fall in cost that it promises, for a `J^T J` of another form."""
    rounding: float = 4
    """Of the residual, in units of the precision."""


class Fit(NamedTuple):
    point: PyTree
    cost: Scalar
    converged: Flag


class _State(NamedTuple):
    fit: Fit
    damping: Scalar
    steps: Count
    near: Flag


def rounding_level(x: Array) -> float:
    """The cost, for data of unit size, that counts as an exact fit."""
    return (30 * epsilon(x)) ** 2 if epsilon(x) > 1e-10 else 1e-24


def levenberg_marquardt(
    problem: Problem, start: PyTree, data: PyTree, max_steps: int, tolerance: Array | float
) -> Fit:
    """Descend until what is left to gain is less than `tolerance` times the cost."""

    def step(state: _State, constants: PyTree) -> _State:
        (point, cost, _), damping, steps, near = state
        data, tolerance = constants
        eps = epsilon(cost)
        descent, normal = problem.linearize(point, near, data)
        move, promised = problem.solve(normal, damping, descent)
        trial = problem.retract(point, move, data)
        new = problem.cost(trial, data)
        blur = problem.rounding * eps * jnp.sqrt(cost)  # below this, only the promise can be trusted
        gain = (cost - new + blur) / (promised + blur)
        better = gain > 0
        # A step leaves what its model mispredicted, and what the damping held back.
        left = promised * jnp.abs(gain - 1) + jnp.abs(promised - (move * descent).sum())
        left = jnp.where(better, left.clip(promised / 100, promised), promised)
        done = (left <= tolerance * cost + (4 * eps) ** 2) | (better & (new < rounding_level(cost) / 10))
        factor = jnp.where(better, jnp.maximum(1 - (2 * gain - 1) ** 3, jnp.where(near, 1 / 3, 0.1)), 4)
        fit = Fit(*select(better, (trial, new), (point, cost)), done & problem.final(point))
        near = jnp.where(better, promised < 0.3 * cost, near)
        return _State(fit, jnp.maximum(damping * factor, 2 * eps), steps + 1, near)

    cost = problem.cost(start, data)
    damping = jnp.clip(cost, 10 * epsilon(cost), 1e-2)
    state = _State(Fit(start, cost, jnp.array(False)), damping, jnp.array(0), jnp.array(False))
    return iterate(lambda s: ~s.fit.converged & (s.steps < max_steps), step, state, (data, tolerance)).fit
