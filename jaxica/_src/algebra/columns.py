"""The last step of every algorithm: a column from each nearly rank-1 matrix."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxica._src.numerics.linalg import nonzero, product, squared, unit_columns
from jaxica._src.statistics.hermitian import unpack
from jaxica._src.types import Columns

_SQUARINGS = 6


def dominant_columns(packed: Float[Array, "N R"], complex: bool) -> Columns:
    """The dominant eigenvector of each matrix, from its 64th power.

    Unlike `eigh`, this has a derivative when the other eigenvalues all vanish, as they should.
    """

    def square(_: int, m: Array) -> Array:
        m = m * lax.stop_gradient(lax.rsqrt(nonzero(squared(m).sum((1, 2), keepdims=True)))).astype(m.dtype)
        return product(m, m)

    powers = lax.fori_loop(0, _SQUARINGS, square, jnp.moveaxis(unpack(packed, complex), -1, 0))
    longest = jnp.argmax(jnp.diagonal(powers, axis1=1, axis2=2).real, axis=1)
    return unit_columns(powers[jnp.arange(len(powers)), :, longest].T)
