"""The rank-1 systems: from eigenmatrices `(J, J, R)` to the set `(R, R, K)` that reveals Q.

Only the distinct entries of each map are formed.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.algebra.detectors import gamma
from jaxica._src.execution.definite import definite_solver
from jaxica._src.numerics.linalg import add_diagonal, nonzero, orthonormal, real_rows, take
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.eigenspace import eigenspace, spectrum
from jaxica._src.statistics.hermitian import pack, triangle, unpack
from jaxica._src.types import MatrixSet

_ROUGH_MATRICES = 8


def _rough_null_space(gram: Array, count: int) -> Array:
    """Two steps of inverse iteration cost a fraction of `eigh`, and a few matrices are enough for a start."""
    solve = definite_solver(
        add_diagonal(gram, len(gram) ** 0.5 * 4 * epsilon(gram) * nonzero(gram.diagonal().max()))
    )
    null = jnp.asarray(
        np.random.default_rng(0).normal(size=(len(gram), min(count, _ROUGH_MATRICES))), gram.dtype
    )
    return lax.fori_loop(0, 2, lambda _, x: orthonormal(solve(x)), null)


def _null_space(system: Array, count: int, rough: bool) -> Array:
    gram = system.T @ system
    if rough:
        return _rough_null_space(gram, count)
    values, vectors = spectrum(gram)
    if count < len(gram):
        # The Gram matrix squares the condition number; a step on the unsquared residual wins it back.
        null, rest, fixed = vectors[:, :count], vectors[:, count:], lax.stop_gradient(system)
        floor = epsilon(values) * values[-1] + jnp.finfo(values.dtype).tiny
        leak = rest.T @ (fixed.T @ (fixed @ null)) / jnp.maximum(values[count:], floor)[:, None]
        vectors = jnp.concatenate([null - rest @ jnp.clip(leak, -0.1, 0.1), rest], axis=1)
    return eigenspace(gram, values, vectors, count)


def _minors(x: Array, y: Array, rows: tuple[np.ndarray, ...], columns: tuple[np.ndarray, ...]) -> Array:
    """`psi(x, y)_ijkl` for `(i, l)` in `rows` and `(j, k)` in `columns`, of Hermitian `(J, J, ...)`."""
    (i, n), (j, k) = rows, columns
    return take(x, i, j) * take(y, n, k) - take(x, i, k) * take(y, n, j)


def phi_system(h: Inexact[Array, "J J R"], rough: bool) -> MatrixSet:
    """Algorithm 1: a basis of the symmetric W with `sum_st w_st phi(H_s, H_t) = 0`."""
    # phi is antisymmetric in (i, l) and in (j, k), and Hermitian between those two pairs.
    first, second = np.triu_indices(len(h), 1)
    if jnp.iscomplexobj(h):
        (p, q), scale = np.indices((len(first),) * 2).reshape(2, -1), np.ones(len(first) ** 2)
    else:
        p, q, scale = triangle(len(first))
    rows, columns = (first[p], second[p]), (first[q], second[q])
    # The real plus the imaginary part, from real products: XLA does not vectorize complex ones.
    a, b = h.real, h.imag
    factors = [(a, a + b), (b, a - b)] if jnp.iscomplexobj(h) else [(h, h)]
    half = reduce(jnp.add, (_minors(x[..., None], y[:, :, None], rows, columns) for x, y in factors))
    system = pack(jnp.moveaxis(half + half.mT, 0, -1)) * scale.astype(half.dtype)
    return unpack(_null_space(system.T, h.shape[-1], rough), complex=False)


def psi_system(h: Inexact[Array, "J J R"], rough: bool) -> MatrixSet:
    """Algorithm 2: the same with `psi`, over all the entries of W."""
    n_sensors, n_sources = h.shape[1:]
    (i, n), (j, k) = np.indices((n_sensors,) * 2).reshape(2, -1, 1), np.triu_indices(n_sensors, 1)
    system = _minors(h[..., None], h[..., None, :], (i, n), (j, k)).reshape(-1, n_sources**2)
    w = _null_space(real_rows(system), n_sources, rough).reshape(n_sources, n_sources, -1)
    return (w + w.swapaxes(0, 1)) / 2


def gamma_system(h: Inexact[Array, "J J R"]) -> MatrixSet:
    """Algorithm 3: the N matrices `(B_ij)_st = gamma(H_s, H_t)_ij`."""
    stack = jnp.moveaxis(h, -1, 0)
    return jnp.moveaxis(pack(gamma(stack[:, None], stack).transpose(2, 3, 0, 1)), 0, -1)
