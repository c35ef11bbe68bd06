"""Small linear algebra whose values and derivatives stay finite at zero."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def squared(x: Array) -> Array:
    return (x * x.conj()).real


def nonzero(x: Array) -> Array:
    """`x`, or 1 where it is 0: a safe divisor."""
    return jnp.where(x == 0, 1, x)


def root(x: Array) -> Array:
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def norm(x: Array, axis: int | None = None) -> Array:
    return root(squared(x).sum(axis))


def unit_columns(a: Array) -> Array:
    return a * lax.rsqrt(nonzero(squared(a).sum(0))).astype(a.dtype)


def real_rows(x: Array) -> Array:
    """The real parts of the rows, then any imaginary ones."""
    return jnp.concatenate([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def from_real_rows(x: Array, like: Array) -> Array:
    return lax.complex(*jnp.split(x, 2)) if jnp.iscomplexobj(like) else x


def add_diagonal(matrix: Array, diagonal: Array | float) -> Array:
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * jnp.asarray(diagonal, matrix.dtype)


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices. A short sum is spelt out, as it then fuses and a library call would cost more."""
    if a.shape[-1] > 8:
        return a @ b
    return sum(
        (a[..., :, k, None] * b[..., None, k, :] for k in range(1, a.shape[-1])), a[..., :1] * b[..., :1, :]
    )


def cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def inverse_root(matrix: Array) -> Array:
    """The triangular `W` with `W @ matrix @ W^H = I`."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(cholesky(matrix), identity, lower=True)


def solve_definite(matrix: Array, b: Array) -> Array:
    return jax.scipy.linalg.cho_solve((cholesky(matrix), True), b)
