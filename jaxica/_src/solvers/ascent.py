"""Climb to a zero of a gradient that has no exact objective, by quasi-Newton steps in a trust region."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.numerics.linalg import safe_sqrt
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.krylov import krylov
from jaxica._src.types import Operator, Scalar

KRYLOV = 100  # most directions in a linear solve
MEMORY = 16  # recent steps that correct the curvature
LOCAL = 0.05  # share of the largest step up to which a step says something about the Jacobian


class Point(NamedTuple):
    x: Array
    gradient: Array
    curvature: Array  # a stand-in for minus the Hessian, which also measures the steps
    half: Array  # its inverse factor
    note: Array  # a scalar of the caller's, carried along

    def length(self, step: Array) -> Scalar:
        return safe_sqrt(step @ self.curvature @ step)


class _State(NamedTuple):
    passes: Array
    point: Point
    decrement: Array
    step: Array
    reach: Array
    secants: Array  # (2, MEMORY, size): steps of unit length, and how each lowered the gradient


def _propose(point: Point, secants: Array) -> tuple[Array, Array]:
    """Newton's step and decrement, with a Jacobian that agrees with all the secants (Broyden's method)."""
    steps = secants[0] @ point.curvature @ point.half.T
    gradient, drops = point.half @ point.gradient, secants[1] @ point.half.T
    weights = jnp.linalg.solve(steps @ drops.T + 1e-3 * jnp.eye(MEMORY, dtype=steps.dtype), steps @ gradient)
    step = gradient + weights @ (steps - drops)
    step *= jnp.where(step @ gradient < 0, -1, 1)  # away from a saddle
    return step @ point.half, gradient @ gradient


def ascend(
    evaluate: Callable[[Array], Point], x: Array, radius: Array, tolerance: float, limit: int
) -> Point:
    """Stop when the decrement `|half @ gradient|^2` is within `tolerance`, or after `limit` evaluations.

    If no evaluation was finite, the result is `x` with a zero note.
    """

    def advance(state: _State) -> _State:
        passes, point, _, step, reach, secants = state
        trial = evaluate(point.x + step)
        length = point.length(step)
        finite = jnp.isfinite(trial.half.sum() + trial.gradient.sum())
        # The trapezoid rule stands in for the objective. Steps under unit length are too short to mislead.
        accept = finite & (((point.gradient + trial.gradient) @ step > 0) | (length < 1))
        newest = jnp.stack([step, point.gradient - trial.gradient])[:, None] / length
        local = finite & (length > 0) & (length < LOCAL * radius)
        secants = jnp.where(local, jnp.concatenate([newest, secants[:, :-1]], 1), secants)
        secants = jnp.where(accept, secants, 0)  # they misled
        point = select(accept, trial, point)
        reach = jnp.where(accept, jnp.minimum(2 * reach, radius), length / 3)
        step, decrement = _propose(point, secants)
        step *= jnp.minimum(1, reach / point.length(step))
        return _State(passes + 1, point, decrement, step, reach, secants)

    identity = jnp.eye(x.size, dtype=x.dtype)
    unknown = Point(x, jnp.full_like(x, jnp.nan), identity, identity, x.sum() * 0)
    infinite, secants = jnp.full((), jnp.inf, x.dtype), jnp.zeros((2, MEMORY, x.size), x.dtype)
    state = _State(jnp.zeros((), int), unknown, infinite, jnp.zeros_like(x), radius, secants)
    return lax.while_loop(lambda s: (s.passes < limit) & (s.decrement > tolerance), advance, state).point


def solve_near(jacobian: Operator, b: Array, half: Array) -> Array:
    """Invert a Jacobian that is not symmetric, but near minus the curvature with inverse factor `half`."""
    steps = min(KRYLOV, b.size)
    found = krylov(lambda v: half @ jacobian(v @ half), half @ b, epsilon(b) ** 0.55, steps, memory=steps)
    return found.x @ half
