"""The inverse Cholesky factor in array operations, which lanes vectorize where LAPACK takes one matrix."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.numerics.linalg import take

_PANEL = 8  # rows that are eliminated between passes over a matrix of more than twice as many


def _panel(rows: Array, first: Array | int) -> Array:
    """Gaussian elimination within `rows`, which begin at row `first` of a matrix.

    Each ends as a row of the inverse factor up to the diagonal, and of the factor's transpose beyond it.
    """
    count, n = rows.shape
    own, columns = jnp.arange(count), jnp.arange(n)

    def step(k: Array, rows: Array) -> Array:
        pivot = columns == first + k
        row, size = (take(rows.ravel(), k * n + j) for j in (columns, first + k + 0 * columns))
        row = jnp.where(pivot, 1, row) / jnp.sqrt(size.real).astype(rows.dtype)
        factor = jnp.where(own > k, -(row if count == n else take(row, first + own)).conj(), own == k)
        return jnp.where((own == k)[:, None] | pivot, 0, rows) + factor[:, None] * row

    return lax.fori_loop(0, count, step, rows)


def eliminated(matrix: Array) -> Array:
    """`inverse_factor` of `matrix`."""
    if len(matrix) <= 2 * _PANEL:
        return jnp.tril(_panel(matrix, 0))
    n = len(matrix) + -len(matrix) % _PANEL
    index = jnp.arange(n)

    def step(block: Array, m: Array) -> Array:
        own = _PANEL * block + jnp.arange(_PANEL)
        rows, inside = _panel(take(m, own), _PANEL * block), index // _PANEL == block
        factors = jnp.where(index // _PANEL > block, -rows.conj(), index == own[:, None])
        rows = jnp.where(inside & (index > own[:, None]), 0, rows)
        return jnp.where(inside[:, None] | inside, 0, m) + factors.T @ rows

    padded = jnp.pad(matrix, (0, n - len(matrix))) + np.diag(np.arange(n) >= len(matrix))
    return jnp.tril(lax.fori_loop(0, n // _PANEL, step, padded)[: len(matrix), : len(matrix)])
