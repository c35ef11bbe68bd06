"""Linear systems that are given as a product."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.numerics.linalg import nonzero, squared
from jaxica._src.types import Count, Flag, Operator


class Iterate(NamedTuple):
    x: Array
    residual: Array
    steps: Count
    directions: Array
    images: Array


def krylov(
    operator: Operator,
    b: Array,
    tolerance: float,
    max_steps: Count | int,
    *,
    memory: int | None = None,
    enough: Callable[[Iterate], Flag] | None = None,
) -> Iterate:
    """Solve `operator(x) = b` to a relative residual of `tolerance`, or until the iterate is `enough`.

    A definite operator takes conjugate gradients. Any other needs a `memory` of directions, and takes
    conjugate residuals. `operator` is traced once, where JAX's own solvers trace it several times.
    """

    def step(state: Iterate) -> Iterate:
        direction, image = state.residual, operator(state.residual)
        overlap = jnp.tensordot(state.images if memory else state.directions, image, b.ndim)
        direction -= jnp.tensordot(overlap, state.directions, 1)
        image -= jnp.tensordot(overlap, state.images, 1)
        unit = lax.rsqrt(nonzero(jnp.abs(jnp.vdot(image if memory else direction, image))))
        direction, image, slot = unit * direction, unit * image, state.steps % memory if memory else 0
        length = jnp.vdot(image if memory else direction, state.residual)
        return Iterate(
            state.x + length * direction,
            state.residual - length * image,
            state.steps + 1,
            state.directions.at[slot].set(direction),
            state.images.at[slot].set(image),
        )

    def unfinished(state: Iterate) -> Flag:
        going = (state.steps < max_steps) & (squared(state.residual).sum() > goal)
        return going if enough is None else going & ~enough(state)

    goal, none = tolerance**2 * squared(b).sum(), jnp.zeros((memory or 1, *b.shape), b.dtype)
    return lax.while_loop(unfinished, step, Iterate(jnp.zeros_like(b), b, jnp.array(0), none, none))
