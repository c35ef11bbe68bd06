"""Small linear algebra whose values and derivatives stay finite at zero."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_UNROLLED = 24  # terms, up to which the compiler unrolls a sum and vectorizes the loop around it


def take(x: Array, *index: np.ndarray | Array | slice) -> Array:
    """`x[index]` for indices known to be valid, which spares the compiled code their checks."""
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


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


def fused_sum(x: Array, axis: int) -> Array:
    """A short sum in one loop with its terms. XLA gives a plain one to a library, which writes them out."""
    n = x.shape[axis]
    parts = [lax.slice_in_dim(x, i, min(i + _UNROLLED, n), axis=axis) for i in range(0, max(n, 1), _UNROLLED)]
    sums = (
        lax.reduce(part, np.zeros((), x.dtype), lambda a, b: lax.sub(b, lax.neg(a)), [axis % x.ndim])
        for part in parts
    )
    return reduce(lax.add, sums)


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices. A short sum is spelt out, as it then fuses and a library call would cost more."""
    if a.shape[-1] > 8:
        return a @ b
    return sum(
        (a[..., :, k, None] * b[..., None, k, :] for k in range(1, a.shape[-1])), a[..., :1] * b[..., :1, :]
    )


def orthonormal(x: Array) -> Array:
    """A basis of the real columns' span, by modified Gram-Schmidt."""

    def step(_: Array, rows: Array) -> Array:
        unit = rows[0] / nonzero(norm(rows[0]))
        return jnp.concatenate([rows[1:] - (rows[1:] @ unit)[:, None] * unit, unit[None]])

    return lax.fori_loop(0, x.shape[1], step, x.T).T
