"""Theorem 1: the cumulant as `H diag(signs) H^T`, where the columns of H are Hermitian matrices."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.numerics.linalg import nonzero, take
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.eigenspace import eigenspace, spectrum
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.types import Operator, PerSource, Quartic

_DECIDED = 2  # a sign counts when its eigenvalue exceeds the largest unused one by this factor


class Eigenmatrices(NamedTuple):
    scaled: Float[Array, "N R"]
    """H: the eigenmatrices times `lengths`."""
    lengths: PerSource
    signs: PerSource
    """Relative to the strongest eigenvalue's."""


def _divide(_: Operator, b: Array, parameters: tuple[Array, Array]) -> Array:
    return b / nonzero(parameters[1][:, None] + parameters[1])


def _moved(cumulant: Array, values: Array, vectors: Array, lengths: Array) -> Array:
    # Equal eigenvalues leave their vectors free, so H is their span times a matrix square root.
    negative = values[: len(lengths)] < 0
    span = eigenspace(cumulant, values, vectors, len(lengths), negative.astype(int))
    square = span.T @ cumulant @ span * jnp.where(negative, -1, 1)
    return span @ implicit_root(lambda x, p: x @ x - p[0], jnp.diag(lengths), (square, lengths), _divide)


def eigenmatrices(cumulant: Quartic, n_sources: int, *, rough: bool) -> Eigenmatrices:
    """The `n_sources` eigenvalues largest in magnitude. Unless one of them clearly opposes the strongest,
    the sources are taken to share a sign, and a `rough` start then passes over those of the other."""
    values, vectors = spectrum(cumulant)
    size = jnp.abs(values)
    aligned = jnp.where(values[0] + values[-1] < 0, -values, values)
    unused = jnp.sort(size)[-n_sources - 1] if n_sources < len(size) else 0
    decided = aligned < -_DECIDED * jnp.maximum(unused, 4 * epsilon(size) * size.max())
    mixed = decided.any()
    order = jnp.argsort(-jnp.where(mixed | (not rough), size, aligned))
    values, vectors = take(values, order), take(vectors.T, order).T
    lengths = jnp.sqrt(jnp.abs(values[:n_sources]))
    scaled = with_derivatives(_moved, vectors[:, :n_sources] * lengths, cumulant, values, vectors, lengths)
    signs = jnp.where(decided, -1, 1).astype(size.dtype)
    return Eigenmatrices(scaled, lengths, take(signs, order[:n_sources]))
