"""Leading eigenvectors, with derivatives that exist at repeated eigenvalues."""

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.numerics.linalg import nonzero
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.types import Operator


def spectrum(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in rising order and their eigenvectors, with no derivative."""
    vectors, values = lax.linalg.eigh(lax.stop_gradient(matrix), symmetrize_input=False)
    return values, vectors


def _condition(x: Array, parameters: tuple[Array, ...]) -> Array:
    matrix, _, apart = parameters
    span = jnp.eye(len(x), x.shape[1], dtype=x.dtype) + jnp.where(apart, x, 0)
    image = matrix @ span
    return jnp.where(apart, image - span @ jnp.where(apart, 0, image)[: x.shape[1]], x)


def _solve(_: Operator, b: Array, parameters: tuple[Array, ...]) -> Array:
    values, apart = parameters[1:]
    return b / jnp.where(apart, nonzero(values[:, None] - values[: b.shape[1]]), 1).astype(b.dtype)


def eigenspace(matrix: Array, values: Array, vectors: Array, count: int, groups: Array | int = 0) -> Array:
    """`vectors[:, :count]` of the `spectrum` of `matrix`, in any order, made differentiable.

    Only the span of the vectors in each of the non-negative `groups` follows `matrix`. What is done with
    them must therefore not depend on rotations within a group.
    """

    def moved(matrix: Array, values: Array, vectors: Array, groups: Array) -> Array:
        labels = jnp.full(len(values), -1).at[:count].set(groups)
        parameters = vectors.conj().T @ matrix @ vectors, values, labels[:, None] != labels[:count]
        x = implicit_root(_condition, jnp.zeros((len(values), count), vectors.dtype), parameters, _solve)
        span = jnp.eye(len(x), x.shape[1], dtype=x.dtype) + x
        return vectors @ (1.5 * span - 0.5 * span @ (span.conj().T @ span))  # orthonormal to third order

    return with_derivatives(moved, vectors[:, :count], matrix, values, vectors, jnp.asarray(groups))


def leading_span(x: Array, count: int) -> Array:
    """The `eigenspace` of `x x^H` with the largest eigenvalues, found without squaring `x`."""
    wide = jnp.pad(lax.stop_gradient(x), [(0, 0), (0, max(len(x) - x.shape[1], 0))])
    vectors, values, _ = jnp.linalg.svd(wide, full_matrices=False)
    return eigenspace(x @ x.conj().T, values**2, vectors, count)
