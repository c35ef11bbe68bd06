"""Sums of fourth-order products: the one pass over the samples that costs more than reading them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

from jaxica._src.execution.platforms import by_platform
from jaxica._src.execution.reductions import MOST_SUMS, few_rows, pair_products, row_sums
from jaxica._src.execution.samples import (
    N_BLOCKS,
    cached_length,
    every,
    split,
    sum_over_blocks,
    sum_over_samples,
)
from jaxica._src.numerics.linalg import (
    UNROLLED,
    from_real_products,
    from_real_rows,
    fused_sum,
    in_whole_vectors,
    inner_products,
    nonzero,
    real_rows,
    take,
)
from jaxica._src.numerics.precision import own_settings
from jaxica._src.statistics.frame import Survey, count_of, in_frame, rows_in_frame
from jaxica._src.statistics.hermitian import dimension, outer, positions, triangle
from jaxica._src.types import Mask, Samples

_FEW = 8  # rows, up to which their triple products are cheap to form


def _kin(n: int) -> np.ndarray:
    """The pairs whose indices agree modulo 3. Any four indices hold one, so a third of the products do."""
    i, j, _ = triangle(n)
    return np.flatnonzero(i % 3 == j % 3)


def _fourth_sums(z: Array) -> Array:
    """Enough sums over the columns of `z` for `_fourth_matrix`, and if it is real for `z @ z.T`."""
    if jnp.iscomplexobj(z):
        pairs = outer(z)
        return pairs @ pairs.T
    return _real_sums(z) if len(z) > _FEW else _few_real_sums(z)


def _real_sums(z: Array) -> Array:
    (i, j, _), kin = triangle(len(z)), _kin(len(z))
    # Rows of ones fill the last vector of the product, which is then faster and has the second order too.
    padded = np.resize(kin, len(kin) // 4 * 4 + 4)
    right = jnp.where(np.arange(len(padded))[:, None] < len(kin), take(z, i[padded]) * take(z, j[padded]), 1)
    return (take(z, i) * take(z, j) @ right.T)[:, : len(kin) + 1]


def _factors(n: int) -> np.ndarray:
    """The four rows that are multiplied in each of the `_real_sums`. Index n stands for a factor of one."""
    (i, j, _), kin = triangle(n), _kin(n)
    return np.stack(np.broadcast_arrays(i[:, None], j[:, None], np.append(i[kin], n), np.append(j[kin], n)))


@jax.custom_jvp
def _few_real_sums(z: Array) -> Array:
    """For a short block of very few rows, a loop over the distinct products beats a library's call."""
    n = len(z)
    if n > 4 or z.shape[1] > 16 * UNROLLED:
        return _real_sums(z)
    z = in_whole_vectors(z).reshape(n, -1, 16)
    factors, which = np.unique(np.sort(_factors(n), 0).reshape(4, -1), axis=1, return_inverse=True)
    quartic = factors[3] < n
    groups = factors[:, quartic], factors[:2, ~quartic]
    sums = [fused_sum(math.prod(take(z, k) for k in group), 1).sum(1) for group in groups]  # type: ignore[arg-type]
    places = np.argsort(np.argsort(~quartic, stable=True))
    return take(jnp.concatenate(sums), places[which].reshape(_factors(n).shape[1:]))


@_few_real_sums.defjvp
@own_settings
def _few_real_sums_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Rows are picked one by one, so that backwards there is no scatter over the samples."""
    (z,), (change,) = primals, tangents
    (i, j, _), kin = triangle(len(z)), _kin(len(z))
    pairs = take(z, i) * take(z, j)
    changes = jnp.stack([change[a] * z[b] + z[a] * change[b] for a, b in zip(i, j, strict=True)])
    half = changes @ pairs.T
    return _few_real_sums(z), jnp.column_stack([take(half + half.T, np.s_[:], kin), changes.sum(1)])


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


class Products(NamedTuple):
    """Sums over samples of `x x^H`, `x x^T`, `outer(x) outer(x)^T`, 1 and x, over the number of samples."""

    covariance: Inexact[Array, "... J J"]
    pseudo: Inexact[Array, "... J J"]
    fourth: Float[Array, "... N N"]
    share: Float[Array, "..."]
    mean: Inexact[Array, "... J"]


def _chunked_sums(found: Survey, y: Samples, mask: Mask, *, affine: bool, blocks: bool) -> Products:
    n, complex = len(found.frame.forward) + affine, jnp.iscomplexobj(y)

    def rows(found: Survey, y: Samples, used: Mask) -> Array:
        z = in_frame(found.frame, found.finite, y, used)
        return real_rows(jnp.concatenate([every(y, used).astype(z.dtype)[None], z]) if affine else z)

    def sums(_: Survey, x: Samples, used: Mask) -> Products:
        count = count_of(x, used)
        x = from_real_rows(in_whole_vectors(x), y) if complex else x  # which XLA never forms
        fourth = _fourth_sums(x)
        second = inner_products(x, x) if complex else (take(fourth[:, -1], positions(n)),) * 2
        return Products(*second, fourth, count, from_real_rows(in_whole_vectors(real_rows(x)).sum(1), x))

    length = cached_length(dimension(n, complex))
    if blocks:
        totals = sum_over_blocks(rows, sums, found, y, mask, length)
    else:
        totals = sum_over_samples(lambda p, y, used: sums(p, rows(p, y, used), used), found, y, mask, length)
    matrix = functools.partial(_fourth_matrix, n=n, complex=complex)
    return totals._replace(fourth=(jax.vmap(matrix) if blocks else matrix)(totals.fourth))


def _distinct(n: int, complex: bool) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of coordinates of `outer` whose products differ, and which of them each pair has."""
    size = dimension(n, complex)
    a, b = np.indices((size, size)).reshape(2, -1)
    i, j, _ = triangle(n)
    factors = np.sort([a, b] if complex else [i[a], j[a], i[b], j[b]], 0)
    _, first, which = np.unique(factors, axis=1, return_index=True, return_inverse=True)
    return np.stack([a[first], b[first]], 1), which.reshape(size, size)


def _fused_sums(found: Survey, y: Samples, mask: Mask, *, affine: bool, blocks: bool) -> Products:
    """The same with no temporary as long as the samples, for an accelerator."""
    n, complex, rows = len(found.frame.forward) + affine, jnp.iscomplexobj(y), rows_in_frame(found, y, mask)
    (wanted, which), used = _distinct(n, complex), every(y, mask).astype(rows[0].dtype)
    if affine:
        rows = [used, *rows[: n - 1], *[0 * used] * complex, *rows[n - 1 :]]
    *rows, used = (split(row, N_BLOCKS) if blocks else row for row in (*rows, used))

    def terms(x: Sequence[Array]) -> list[Array]:
        pairs = second = pair_products(x)
        if complex:
            pairs = [
                (x[i] + x[n + i]) * x[j] + (x[n + i] - x[i]) * x[n + j] for i in range(n) for j in range(n)
            ]
        return [pairs[a] * pairs[b] for a, b in wanted.tolist()] + second + list(x)

    sums = row_sums(terms, rows)
    weight = 1 if complex else np.outer(*[triangle(n)[2]] * 2)
    second = from_real_products(sums[..., len(wanted) + positions(n * (1 + complex))], y)
    mean = from_real_rows(sums[..., -len(rows) :].T, y).T
    return Products(*second, sums[..., which] * jnp.asarray(weight, sums.dtype), used.sum(-1), mean)


def mean_products(
    found: Survey, y: Samples, mask: Mask, *, affine: bool = False, blocks: bool = True
) -> Products:
    """Of each of the `blocks`, or of all samples. x is z in the frame, or `(1, z)` if `affine`."""
    n, complex = len(found.frame.forward) + affine, jnp.iscomplexobj(y)
    few = few_rows(y) and len(_distinct(n, complex)[0]) <= MOST_SUMS
    chunked, fused = (
        functools.partial(f, affine=affine, blocks=blocks) for f in (_chunked_sums, _fused_sums)
    )
    sums = by_platform(chunked, fused if few else chunked, found, y, mask)
    return Products(*(x / nonzero(found.n_samples) for x in sums))
