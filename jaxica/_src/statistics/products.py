"""Sums of fourth-order products: the one pass over the samples that costs more than reading them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.linalg import take
from jaxica._src.precision import full_precision
from jaxica._src.statistics.hermitian import outer, positions, triangle

_FEW = 8  # rows, up to which their triple products are cheap to form


def _inner(left: Array, right: Array) -> Array:
    if jax.default_backend() != "cpu" and len(left) <= 16:
        return (left[:, None] * right).sum(-1)  # one fused kernel: the pairs never reach device memory
    return left @ right.T


def _kin(n: int) -> np.ndarray:
    """The pairs whose indices agree modulo 3. Any four indices hold one, so a third of the products do."""
    i, j, _ = triangle(n)
    return np.flatnonzero(i % 3 == j % 3)


def fourth_sums(z: Array) -> Array:
    """Enough sums over the columns of `z` for `fourth_matrix`, and if it is real for `second_matrix`."""
    if jnp.iscomplexobj(z):
        pairs = outer(z)
        return _inner(pairs, pairs)
    return _real_sums(z) if len(z) > _FEW else _few_real_sums(z)


def _real_sums(z: Array) -> Array:
    (i, j, _), kin = triangle(len(z)), _kin(len(z))
    # Rows of ones fill the last vector of the product, which is then faster and has the second order too.
    padded = np.resize(kin, len(kin) // 4 * 4 + 4)
    right = jnp.where(np.arange(len(padded))[:, None] < len(kin), take(z, i[padded]) * take(z, j[padded]), 1)
    return _inner(take(z, i) * take(z, j), right)[:, : len(kin) + 1]


_few_real_sums = jax.custom_jvp(_real_sums)


@_few_real_sums.defjvp
@full_precision
def _few_real_sums_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Each factor's change times the other three: backwards, one product and no scatter over the samples."""
    (z,), (change,), n = primals, tangents, len(primals[0])
    (i, j, _), kin = triangle(n), _kin(n)
    # Index n stands for a factor of one.
    factors = np.stack(
        np.broadcast_arrays(i[:, None], j[:, None], np.append(i[kin], n), np.append(j[kin], n))
    )
    others = np.sort([np.delete(factors, k, 0) for k in range(4)], 1).transpose(1, 0, 2, 3)
    triples, which = np.unique(others.reshape(3, -1), axis=1, return_inverse=True)
    a, b, c = (jnp.where((k < n)[:, None], take(z, k % n), 1) for k in triples)
    sums = take(_inner(change, a * b * c), factors % n, which.reshape(factors.shape))
    return _few_real_sums(z), jnp.where(factors < n, sums, 0).sum(0)


def second_matrix(sums: Array, n: int) -> Array:
    """`z @ z.T` from the `fourth_sums` of a real `z` with `n` rows."""
    return take(sums[:, -1], positions(n))


@functools.lru_cache(maxsize=8)
def _lookup(n: int) -> np.ndarray:
    (i, j, _), kin, pair = triangle(n), _kin(n), positions(n)
    column = np.full(len(i), -1, np.int32)
    column[kin] = np.arange(len(kin))
    a, b, c, d = i[:, None], j[:, None], i[None], j[None]
    index = np.zeros((len(i), len(i)), np.int32)
    for p, q, r, s in (a, b, c, d), (a, c, b, d), (a, d, b, c):
        for rest, chosen in (pair[p, q], pair[r, s]), (pair[r, s], pair[p, q]):
            index = np.maximum(index, np.where(column[chosen] < 0, 0, rest * (len(kin) + 1) + column[chosen]))
    return index


def fourth_matrix(sums: Array, n: int, complex: bool) -> Array:
    """`outer(z) @ outer(z).T` from the `fourth_sums` of `z` with `n` rows."""
    if complex:
        return sums
    weight = triangle(n)[2].astype(sums.dtype)
    return take(sums.ravel(), _lookup(n)) * jnp.asarray(weight)[:, None] * weight
