"""Normal matrices shaped like an arrow: P shared unknowns, and K blocks of R that meet only those."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.tiles import for_each
from jaxica._src.numerics.linalg import (
    add_diagonal,
    product,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.types import Scalar


class Arrow(NamedTuple):
    shared: Float[Array, "P P"]
    cross: Float[Array, "K R P"]
    own: Float[Array, "K R R"]


def reduced(arrow: Arrow, damping: Scalar | float) -> Arrow:
    """The inverse factors of the blocks and of what they leave of the shared one, and the cross terms
    in the coordinates of the first."""

    def factor(block: Array, ridge: Scalar) -> Array:
        return inverse_factor(add_diagonal(block, (ridge + 8 * epsilon(block)) * block.diagonal()))

    own = for_each(factor, arrow.own, shared=[jnp.asarray(damping, arrow.own.dtype)])
    cross = product(own, arrow.cross)
    rows, ridge = cross.reshape(-1, len(arrow.shared)), (damping + 8 * epsilon(own)) * arrow.shared.diagonal()
    return Arrow(inverse_factor(add_diagonal(arrow.shared - rows.T @ rows, ridge)), cross, own)


def solve_reduced(factors: Arrow, b: Array) -> Array:
    half, cross, own = factors
    rest = (own * b[len(half) :].reshape(len(own), 1, -1)).sum(2)
    step = half.T @ (half @ (b[: len(half)] - jnp.tensordot(rest, cross, 2)))
    return jnp.concatenate([step, (own * (rest - cross @ step)[..., None]).sum(1).ravel()])
