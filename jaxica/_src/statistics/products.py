"""Sums of fourth-order products: the one pass over the samples that costs more than reading them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.statistics.hermitian import outer, positions, take, triangle


def _inner(left: Array, right: Array) -> Array:
    if jax.default_backend() != "cpu" and len(left) <= 16:
        return (left[:, None] * right).sum(-1)  # one fused kernel: the pairs never reach device memory
    return left @ right.T


def _kin(n: int) -> np.ndarray:
    """The pairs whose indices agree modulo 3. Any four indices hold one, so a third of the products do."""
    i, j, _ = triangle(n)
    return np.flatnonzero(i % 3 == j % 3)


def fourth_sums(z: Array) -> Array:
    """Enough sums over the columns of `z` for `fourth_matrix`."""
    if jnp.iscomplexobj(z):
        pairs = outer(z)
        return _inner(pairs, pairs)
    (i, j, _), kin = triangle(len(z)), _kin(len(z))
    return _inner(take(z, i) * take(z, j), take(z, i[kin]) * take(z, j[kin]))


@functools.lru_cache(maxsize=8)
def _lookup(n: int) -> np.ndarray:
    (i, j, _), kin, pair = triangle(n), _kin(n), positions(n)
    column = np.full(len(i), -1, np.int32)
    column[kin] = np.arange(len(kin))
    a, b, c, d = i[:, None], j[:, None], i[None], j[None]
    index = np.zeros((len(i), len(i)), np.int32)
    for p, q, r, s in (a, b, c, d), (a, c, b, d), (a, d, b, c):
        for rest, chosen in (pair[p, q], pair[r, s]), (pair[r, s], pair[p, q]):
            index = np.maximum(index, np.where(column[chosen] < 0, 0, rest * len(kin) + column[chosen]))
    return index


def fourth_matrix(sums: Array, n: int, complex: bool) -> Array:
    """`outer(z) @ outer(z).T` from the `fourth_sums` of `z` with `n` rows."""
    if complex:
        return sums
    weight = triangle(n)[2].astype(sums.dtype)
    return take(sums.ravel(), _lookup(n)) * jnp.asarray(weight)[:, None] * weight
