"""Small linear algebra whose values and derivatives stay finite at zero."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

UNROLLED = 24  # terms, up to which the compiler unrolls a sum and vectorizes the loop around it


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


def transformed(a: Array, x: Array) -> Array:
    """`a @ x` for long rows. Real products are faster, and leave the parts apart for those that follow."""
    return from_real_rows(real_matrix(a) @ real_rows(x), x)


def from_real_products(real: Array, like: Array) -> tuple[Array, Array]:
    """`x y^H` and `x y^T`, from the product of their `real_rows`."""
    if not jnp.iscomplexobj(like):
        return real, real
    (rr, ri), (ir, ii) = (jnp.split(half, 2, -1) for half in jnp.split(real, 2, -2))
    return lax.complex(rr + ii, ir - ri), lax.complex(rr - ii, ir + ri)


def inner_products(x: Array, y: Array) -> tuple[Array, Array]:
    """`x y^H` and `x y^T` for long rows."""
    return from_real_products(real_rows(x) @ real_rows(y).T, x)


def inner(x: Array, y: Array) -> Array:
    return inner_products(x, y)[0]


def add_diagonal(matrix: Array, diagonal: Array | float) -> Array:
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * jnp.asarray(diagonal, matrix.dtype)


def off_diagonal(x: Array) -> Array:
    return jnp.where(np.eye(x.shape[-2], x.shape[-1], dtype=bool), 0, x)


def short_sum(x: Array, axis: int = 0) -> Array:
    """A sum over a short axis, spelt out so that it fuses with its terms. XLA would write those out."""
    return reduce(jnp.add, (lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])))


def fused_sum(x: Array, axis: int) -> Array:
    """XLA would give a plain sum to a library, which writes out its terms, so this one subtracts."""
    n = x.shape[axis]
    parts = [lax.slice_in_dim(x, i, min(i + UNROLLED, n), axis=axis) for i in range(0, max(n, 1), UNROLLED)]
    zero = np.zeros((), x.dtype)
    return reduce(lax.add, (lax.reduce(p, zero, lambda a, b: lax.sub(b, lax.neg(a)), [axis]) for p in parts))


def in_whole_vectors(x: Array) -> Array:
    """With zeros up to a multiple of 16 along the last axis, so that a loop over it has no slow remainder."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 16)])


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices, without a library call where that would cost more than the sum."""
    return a @ b if a.shape[-1] > 8 else short_sum(a[..., None] * b[..., None, :, :], -2)


def orthonormal(x: Array) -> Array:
    """A basis of the real columns' span, by modified Gram-Schmidt."""

    def step(_: Array, rows: Array) -> Array:
        unit = rows[0] / nonzero(norm(rows[0]))
        return jnp.concatenate([rows[1:] - (rows[1:] @ unit)[:, None] * unit, unit[None]])

    return lax.fori_loop(0, x.shape[1], step, x.T).T
