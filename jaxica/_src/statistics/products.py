"""Sums of fourth-order products: the one pass over the samples that costs more than reading them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.numerics.linalg import nonzero, take
from jaxica._src.numerics.precision import own_settings
from jaxica._src.statistics.frame import Frame, in_frame, second_moments
from jaxica._src.statistics.hermitian import dimension, outer, positions, triangle
from jaxica._src.types import Flag, Mask, Quartic, Samples, Scalar, Square

_FEW = 8  # rows, up to which their triple products are cheap to form


def _inner(left: Array, right: Array) -> Array:
    if jax.default_backend() != "cpu" and len(left) <= 16:
        return (left[:, None] * right).sum(-1)  # one fused kernel: the pairs never reach device memory
    return left @ right.T


def _kin(n: int) -> np.ndarray:
    """The pairs whose indices agree modulo 3. Any four indices hold one, so a third of the products do."""
    i, j, _ = triangle(n)
    return np.flatnonzero(i % 3 == j % 3)


def _fourth_sums(z: Array) -> Array:
    """Enough sums over the columns of `z` for `_fourth_matrix`, and if it is real for `z @ z.T`."""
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
@own_settings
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


def _fourth_matrix(sums: Array, n: int, complex: bool) -> Array:
    """`outer(z) @ outer(z).T` from the `_fourth_sums` of `z` with `n` rows."""
    if complex:
        return sums
    weight = triangle(n)[2].astype(sums.dtype)
    return take(sums.ravel(), _lookup(n)) * jnp.asarray(weight)[:, None] * weight


def mean_products(
    frame: Frame, finite: Flag, y: Samples, mask: Mask, count: Scalar, *, affine: bool = False
) -> tuple[Square, Square, Quartic]:
    """The means of `x x^H`, `x x^T` and `outer(x) outer(x)^T`: x is z, or `(1, z)` if `affine`."""
    n, complex = len(frame.forward) + affine, jnp.iscomplexobj(y)

    def sums(parameters: tuple[Frame, Flag], y: Samples, used: Mask) -> tuple[Array, ...]:
        x = in_frame(*parameters, y, used)
        if affine:
            x = jnp.concatenate([(jnp.ones_like(x[0]) if used is None else used.astype(x.dtype))[None], x])
        fourth = _fourth_sums(x)
        return *(second_moments(x) if complex else [take(fourth[:, -1], positions(n))] * 2), fourth

    totals = sum_over_samples(sums, (frame, finite), y, mask, cached_length(dimension(n, complex)))
    second, pseudo, fourth = (x / nonzero(count) for x in totals)
    return second, pseudo, _fourth_matrix(fourth, n, complex)
