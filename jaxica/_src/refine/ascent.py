"""Climb to a zero of a gradient that has no exact objective, by quasi-Newton steps in a trust region."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxica._src.precision import epsilon

KRYLOV = 100  # most directions in a linear solve
MEMORY = 16  # recent steps that correct the curvature
LOCAL = 0.05  # share of the largest step up to which a step says something about the Jacobian


class Point(NamedTuple):
    x: Array
    gradient: Array
    root: Array  # Cholesky factor of a stand-in for minus the Hessian, which also measures the steps
    note: Array  # a scalar of the caller's, carried along


class _State(NamedTuple):
    passes: Array
    point: Point
    decrement: Array
    step: Array
    reach: Array
    secants: Array  # (2, MEMORY, size): steps of unit length, and how each lowered the gradient


def _propose(point: Point, secants: Array) -> tuple[Array, Array]:
    """Newton's step and decrement, with a Jacobian that agrees with all the secants (Broyden's method)."""
    steps = secants[0] @ point.root
    solved = solve_triangular(point.root, jnp.vstack([point.gradient, secants[1]]).T, lower=True).T
    gradient, drops = solved[0], solved[1:]
    weights = jnp.linalg.solve(steps @ drops.T + 1e-3 * jnp.eye(MEMORY, dtype=steps.dtype), steps @ gradient)
    step = gradient + weights @ (steps - drops)
    step *= jnp.where(step @ gradient < 0, -1, 1)  # away from a saddle
    return solve_triangular(point.root, step, lower=True, trans=1), gradient @ gradient


def ascend(
    evaluate: Callable[[Array], Point], x: Array, radius: Array, tolerance: float, limit: int
) -> Point:
    """Stop when the decrement `|root^-1 gradient|^2` is within `tolerance`, or after `limit` evaluations.

    If no evaluation was finite, the result is `x` with a zero note.
    """

    def advance(state: _State) -> _State:
        passes, point, _, step, reach, secants = state
        trial = evaluate(point.x + step)
        length = jnp.linalg.norm(step @ point.root)
        finite = jnp.isfinite(trial.root.sum() + trial.gradient.sum())
        # The trapezoid rule stands in for the objective. Steps under unit length are too short to mislead.
        accept = finite & (((point.gradient + trial.gradient) @ step > 0) | (length < 1))
        newest = jnp.stack([step, point.gradient - trial.gradient])[:, None] / length
        local = finite & (length > 0) & (length < LOCAL * radius)
        secants = jnp.where(local, jnp.concatenate([newest, secants[:, :-1]], 1), secants)
        secants = jnp.where(accept, secants, 0)  # they misled
        point = jax.tree.map(lambda new, old: jnp.where(accept, new, old), trial, point)
        reach = jnp.where(accept, jnp.minimum(2 * reach, radius), length / 3)
        step, decrement = _propose(point, secants)
        step *= jnp.minimum(1, reach / jnp.linalg.norm(step @ point.root))
        return _State(passes + 1, point, decrement, step, reach, secants)

    unknown = Point(x, jnp.full_like(x, jnp.nan), jnp.eye(x.size, dtype=x.dtype), x.sum() * 0)
    infinite, secants = jnp.full((), jnp.inf, x.dtype), jnp.zeros((2, MEMORY, x.size), x.dtype)
    state = _State(jnp.zeros((), int), unknown, infinite, jnp.zeros_like(x), radius, secants)
    return lax.while_loop(lambda s: (s.passes < limit) & (s.decrement > tolerance), advance, state).point


def solve_near(jacobian: Callable[[Array], Array], b: Array, root: Array) -> Array:
    """Invert a Jacobian that is near `-root @ root.T`, but not symmetric, by generalized conjugate residuals.

    Unlike JAX's GMRES it traces `jacobian` once, and each trace is seconds of compilation.
    """
    residual = solve_triangular(root, b, lower=True)
    tolerance = epsilon(b) ** 1.1 * (residual @ residual)

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, x, residual, directions, images = state
        direction = solve_triangular(root, residual, lower=True, trans=1)
        image = solve_triangular(root, jacobian(direction), lower=True)
        overlap = images @ image
        direction, image = direction - overlap @ directions, image - overlap @ images
        direction, image = (v / jnp.linalg.norm(image) for v in (direction, image))
        weight = image @ residual
        basis = directions.at[count].set(direction), images.at[count].set(image)
        return count + 1, x + weight * direction, residual - weight * image, *basis

    empty = jnp.zeros((min(KRYLOV, b.size), b.size), b.dtype)
    state: tuple[Array, ...] = jnp.zeros((), int), jnp.zeros_like(b), residual, empty, empty
    return lax.while_loop(lambda s: (s[0] < len(empty)) & (s[2] @ s[2] > tolerance), extend, state)[1]
