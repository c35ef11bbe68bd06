"""Small linear algebra whose values and derivatives stay finite at zero."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def take(x: Array, *index: np.ndarray | Array | slice) -> Array:
    """`x[index]` for indices known to be valid, which spares the compiled code their checks."""
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def squared(x: Array) -> Array:
    return (x * x.conj()).real


def nonzero(x: Array) -> Array:
    """`x`, or 1 where it is 0: a safe divisor."""
    return jnp.where(x == 0, 1, x)


def safe_sqrt(x: Array) -> Array:
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def norm(x: Array, axis: int | None = None) -> Array:
    return safe_sqrt(squared(x).sum(axis))


def unit_columns(a: Array) -> Array:
    return a * lax.rsqrt(nonzero(squared(a).sum(-2, keepdims=True))).astype(a.dtype)


def real_rows(x: Array) -> Array:
    """The real parts of the rows, then any imaginary ones."""
    return jnp.concatenate([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def from_real_rows(x: Array, like: Array) -> Array:
    return lax.complex(*jnp.split(x, 2)) if jnp.iscomplexobj(like) else x


def real_matrix(a: Array) -> Array:
    """What does to `real_rows` what `a` does to the rows themselves."""
    return real_rows(jnp.concatenate([a, 1j * a], 1)) if jnp.iscomplexobj(a) else a


def add_diagonal(matrix: Array, diagonal: Array | float) -> Array:
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * jnp.asarray(diagonal, matrix.dtype)


def short_sum(x: Array, axis: int = 0) -> Array:
    """A sum over a short axis, spelt out so that it fuses with its terms. XLA would write those out."""
    return reduce(jnp.add, (lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])))


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices, without a library call where that would cost more than the sum."""
    return a @ b if a.shape[-1] > 8 else short_sum(a[..., None] * b[..., None, :, :], -2)


def orthonormal(x: Array) -> Array:
    """A basis of the real columns' span, by modified Gram-Schmidt."""

    def step(_: Array, rows: Array) -> Array:
        unit = rows[0] / nonzero(norm(rows[0]))
        return jnp.concatenate([rows[1:] - (rows[1:] @ unit)[:, None] * unit, unit[None]])

    return lax.fori_loop(0, x.shape[1], step, x.T).T
