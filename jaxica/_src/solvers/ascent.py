"""Climb to a zero of a gradient that has no exact objective, by quasi-Newton steps in a trust region."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jaxica._src.execution.loops import iterate, select, zeros_like_result
from jaxica._src.numerics.linalg import add_diagonal, nonzero
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.krylov import krylov
from jaxica._src.types import Count, Flag, Operator, Scalar

KRYLOV = 100  # most directions in a linear solve
MEMORY = 16  # recent steps that correct the curvature
LOCAL = 0.05  # share of the largest step up to which a step says something about the Jacobian


class Point(NamedTuple):
    x: Array
    gradient: Array
    curvature: PyTree
    """A definite stand-in for minus the Hessian, which also measures the steps."""
    note: PyTree
    """The caller's own, carried along."""


class Geometry(NamedTuple):
    """Steps and gradients are real vectors, whatever a point is."""

    move: Callable[[Array, Array], Array]
    solve: Callable[[PyTree, Array], Array]
    """The inverse of the curvature, on a gradient."""
    length: Callable[[PyTree, Array], Scalar]
    """Of a step, roughly in standard errors."""


class _State(NamedTuple):
    passes: Count
    point: Point
    decrement: Scalar
    step: Array
    length: Scalar
    reach: Scalar
    secants: Array  # (2, MEMORY, size): steps of unit length, and how each lowered the gradient
    unfinished: Flag


def _propose(solve: Operator, gradient: Array, secants: Array) -> Array:
    """Newton's step, with a Jacobian that agrees with all the secants (Broyden's method)."""
    steps, drops = secants
    slopes = steps @ drops.T
    weights = jnp.linalg.solve(
        add_diagonal(slopes, nonzero(0.01 * jnp.abs(slopes.diagonal()))), steps @ gradient
    )
    step = solve(gradient - weights @ drops) + weights @ steps
    return step * jnp.where(step @ gradient < 0, -1, 1)  # away from a saddle


def ascend(
    evaluate: Callable[[Array, PyTree], Point],
    geometry: Geometry,
    x: Array,
    data: PyTree,
    radius: Scalar,
    tolerance: float,
    limit: int,
) -> tuple[Point, Array, Flag]:
    """The last point, the step from it, and whether its decrement `gradient @ solve(gradient)` came within
    `tolerance` in `limit` evaluations. If none of them was finite, it is `x` with zeros."""

    def advance(state: _State, constants: PyTree) -> _State:
        passes, point, _, step, length, reach, secants, _ = state
        data, radius, tolerance, limit = constants
        trial = evaluate(geometry.move(point.x, step), data)
        finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(trial)))
        # The trapezoid rule stands in for the objective. Steps under unit length are too short to mislead.
        accept = finite & (((point.gradient + trial.gradient) @ step > 0) | (length < 1))
        newest = jnp.stack([step, point.gradient - trial.gradient])[:, None] / length
        local = finite & (length > 0) & (length < LOCAL * radius)
        secants = jnp.where(local, jnp.concatenate([newest, secants[:, :-1]], 1), secants)
        secants = jnp.where(accept, secants, 0)  # they misled
        point = select(accept, trial, point)
        reach = jnp.where(accept, jnp.minimum(2 * reach, radius), length / 3)
        solve = partial(geometry.solve, point.curvature)
        step, decrement = _propose(solve, point.gradient, secants), point.gradient @ solve(point.gradient)
        length = geometry.length(point.curvature, step)
        step *= jnp.minimum(1, reach / length)
        again = (passes + 1 < limit) & (decrement > tolerance)
        return _State(passes + 1, point, decrement, step, jnp.minimum(length, reach), reach, secants, again)

    evaluate = jax.jit(evaluate)  # traced once
    blank = zeros_like_result(evaluate, x, data)
    zero, secants = jnp.zeros_like(radius), jnp.zeros((2, MEMORY, blank.gradient.size), radius.dtype)
    unknown = blank._replace(x=x, gradient=blank.gradient + jnp.nan)
    state = _State(
        jnp.zeros((), int), unknown, zero + jnp.inf, blank.gradient, zero, radius, secants, jnp.array(True)
    )
    state = iterate(lambda s: s.unfinished, advance, state, (data, radius, tolerance, limit))
    return state.point, state.step, state.decrement <= tolerance


def solve_near(jacobian: Operator, b: Array, nearly: Operator) -> Array:
    """Invert a Jacobian that is not symmetric, given what `nearly` inverts it but for the sign."""
    steps = min(KRYLOV, b.size)
    return krylov(lambda v: nearly(jacobian(v)), nearly(b), epsilon(b) ** 0.55, steps, memory=steps).x
