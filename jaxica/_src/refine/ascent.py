"""Climb to a zero of a gradient, with a stand-in for the Hessian that recent steps correct (L-BFGS)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax, tree
from jax.scipy.linalg import cho_solve

MEMORY = 10
DEBUG = False


class Point(NamedTuple):
    """What is known of the objective at `x`."""

    x: Array
    value: Array
    gradient: Array
    curvature: Array  # positive definite, near minus the Hessian


def _direction(point: Point, steps: Array, changes: Array) -> Array:
    """The two-loop recursion, newest pair first. Pairs of zeros have no effect."""

    def down(q: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        weight = pair[0] @ q
        return q - weight * pair[1], weight

    def up(d: Array, pair: tuple[Array, Array, Array]) -> tuple[Array, None]:
        return d + (pair[2] - pair[1] @ d) * pair[0], None

    q, weights = lax.scan(down, point.gradient, (steps, changes))
    d = cho_solve((jnp.linalg.cholesky(point.curvature), True), q)
    return lax.scan(up, d, (steps, changes, weights), reverse=True)[0]


def ascend(
    evaluate: Callable[[Array], Point], x: Array, radius: Array, tolerance: float, limit: int
) -> tuple[Point, Array]:
    def advance(state):
        count, point, step, reach, steps, changes, _ = state
        trial = evaluate(point.x + step)
        before, after = point.gradient @ step, trial.gradient @ step
        finite = jnp.isfinite(trial.curvature.sum() + trial.value + after)
        gain = trial.value - point.value
        accept = finite & (before + after >= 0) & (gain > -SLACK - before) | (count == 0)
        length = jnp.sqrt(step @ point.curvature @ step)
        learn = finite & (before - after > 0.02 * length**2) & (length < LEARN * radius)
        scale = lax.rsqrt(before - after)
        steps, changes = (
            jnp.where(learn, jnp.concatenate([scale * new[None], old[:-1]]), old) * (count % RESET != 0)
            for new, old in ((step, steps), (point.gradient - trial.gradient, changes))
        )
        point = tree.map(lambda new, old: jnp.where(accept, new, old), trial, point)
        reach = jnp.where(accept, jnp.minimum(2 * reach, radius), length / 3)
        step = _direction(point, steps, changes)
        left = step @ point.gradient
        step *= jnp.minimum(1, reach * lax.rsqrt(step @ point.curvature @ step + 1e-30))
        if DEBUG:
            import jax

            jax.debug.print(
                "{} acc {} val {:.2f} gain {:.3f} trap {:.3f} len {:.3f} left {:.3e}",
                count,
                accept,
                trial.value,
                gain,
                (before + after) / 2,
                length,
                left,
            )
        return count + 1, point, step, reach, steps, changes, left

    zero = jnp.zeros((), x.dtype)
    history = jnp.zeros((MEMORY, x.size), x.dtype)
    point = Point(x, zero, jnp.zeros_like(x), jnp.eye(x.size, dtype=x.dtype))
    state = 0, point, jnp.zeros_like(x), radius, history, history, zero + jnp.inf
    state = lax.while_loop(
        lambda s: (s[0] < limit) & (s[-1] > tolerance) & (s[3] ** 2 > tolerance / 100), advance, state
    )
    return state[1], state[-1], state[0]


SLACK = 1e9
LEARN = 0.1
RESET = 1000
