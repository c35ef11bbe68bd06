"""The best linear estimate of the sources, in whitened coordinates."""

import jax.numpy as jnp
from jax import Array

from jaxica._src.execution.definite import solve_definite
from jaxica._src.numerics.linalg import add_diagonal, nonzero, norm
from jaxica._src.numerics.precision import epsilon
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.hermitian import outer, pack
from jaxica._src.types import Columns

_FLOOR = 0.05  # the least power that a source is given, relative to their mean


def pseudo_inverse(a: Array) -> Array:
    """The pseudo-inverse, with finite derivatives at any rank."""
    if a.shape[1] > len(a):
        return pseudo_inverse(a.conj().T).conj().T
    gram = add_diagonal(a.conj().T @ a, 4 * a.shape[1] * epsilon(a))
    inverse = solve_definite(gram, a.conj().T)
    for _ in range(2):  # win back what the ridge and the squaring lost
        inverse = 2 * inverse - inverse @ a @ inverse
    return inverse


def _powers(columns: Columns, statistics: Statistics) -> tuple[Array, Array]:
    """The powers of the sources, then the noise, that best explain the covariance; and the noise's shape.

    The noise is taken to be the same share of each sensor's power, so that their units do not matter.
    """
    n_sources, live = columns.shape[1], statistics.live
    shape = statistics.from_sensors() * norm(statistics.to_sensors(), 1)
    shape = shape @ shape.conj().T
    shape = shape / nonzero(jnp.trace(shape))
    parts = jnp.concatenate([outer(columns), pack(shape)[:, None]], axis=1)
    # What the covariance leaves open, as it does for more sources than entries, stays at equal shares.
    prior = live.sum().astype(parts.dtype) / n_sources * (jnp.arange(n_sources + 1) < n_sources)
    error = pack(jnp.diag(live).astype(columns.dtype)) - parts @ prior
    return prior + solve_definite(add_diagonal(parts.T @ parts, 1e-2), parts.T @ error), shape


def _wiener(columns: Columns, statistics: Statistics) -> Array:
    """`P A^H (A P A^H + noise)^-1`."""
    each, shape = _powers(columns, statistics)
    weighted = columns * jnp.maximum(each[:-1], _FLOOR * each[:-1].mean()).astype(columns.dtype)
    covariance = weighted @ columns.conj().T + jnp.maximum(each[-1], 0).astype(columns.dtype) * shape
    return solve_definite(add_diagonal(covariance, ~statistics.live + 16 * epsilon(each)), weighted).conj().T


def linear_unmixing(columns: Columns, statistics: Statistics, *, exact: bool) -> Array:
    """`(R, axes)`: exact where the rank allows it, and of least mean-square error beyond."""
    n_axes, n_sources = columns.shape
    if exact or not statistics.sampled:
        return pseudo_inverse(columns)
    if n_sources > n_axes:
        return _wiener(columns, statistics)
    return jnp.where(
        n_sources <= statistics.live.sum(), pseudo_inverse(columns), _wiener(columns, statistics)
    )
