"""Algorithm 1 for many sources, without its `R^2 x R^2` system.

With the orthonormal eigenmatrices as the columns of E, the null space of the system is the fixed space of
`W -> E^T sym(E W E^T) E`, where `sym` symmetrizes the four indices. That map's eigenvalues lie in [0, 1], so
a polynomial filter draws any W towards the fixed space, and still does when noise has lowered it.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.algebra.eigenmatrices import Eigenmatrices
from jaxica._src.algebra.limits import n_entries
from jaxica._src.batching.loops import only_if
from jaxica._src.linalg import nonzero, norm
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics.hermitian import dimension, symmetrize

# The natural logarithm of the factor by which the filter favours the fixed space. Noise spreads the fixed
# space's own eigenvalues, and a sharp filter would then favour a few of its directions over the rest.
_GAIN_EXACT, _GAIN_SAMPLED = 17, 11


def _bulk_edge(n_sensors: int, n_sources: int, complex: bool) -> float:
    """Where the other eigenvalues end: the largest squared cosine between two random subspaces of these sizes."""
    total = dimension(dimension(n_sensors, complex), False)
    p, q = n_entries(n_sensors, complex) / total, dimension(n_sources, False) / total
    return min((math.sqrt(p * (1 - q)) + math.sqrt(q * (1 - p))) ** 2, 0.998)


def _filtered(w: Array, eigen: Eigenmatrices, complex: bool, edge: float, gain: float) -> Array:
    """A Chebyshev polynomial of the map, applied to `w`. Both are in units of H, so the result is `Q D Q^T`."""
    units = nonzero(eigen.lengths[:, None] * eigen.lengths)
    span = (eigen.scaled / nonzero(eigen.lengths)).astype(jnp.float32)  # enough to start the fit

    def step(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        previous, w = pair
        image = span.T @ symmetrize(span @ w @ span.T, complex) @ span
        size = nonzero(norm(w))
        return w / size, (2 * (2 / edge * image - w) - previous) / size

    start = (w * units).astype(span.dtype)
    w = lax.fori_loop(0, math.ceil(gain / math.acosh(2 / edge - 1)), step, (start, start))[1] / units
    return (w + w.T) / 2


def fixed_space_terms(
    eigen: Eigenmatrices, n_sensors: int, complex: bool, sampled: bool, key: Array
) -> Array:
    """The R nearly rank-1 matrices `(N, R)`."""
    n_sources, dtype = len(eigen.lengths), eigen.lengths.dtype
    edge = _bulk_edge(n_sensors, n_sources, complex)
    filtered = partial(_filtered, complex=complex, edge=edge, gain=_GAIN_SAMPLED if sampled else _GAIN_EXACT)

    def orthogonalize(state: tuple[Array, Array], eigen: Eigenmatrices) -> tuple[Array, Array]:
        # With mixed signs Q is not orthogonal. Whitening by a definite member of the space makes it so.
        values, vectors = spectrum(filtered(jnp.eye(n_sources, dtype=dtype), eigen))
        lengths = jnp.sqrt(jnp.maximum(jnp.abs(values), 1e-6 * values[-1]))
        return state[0] @ vectors * lengths, (vectors / lengths).T @ state[1] @ (vectors / lengths)

    w = jax.random.normal(key, (n_sources, n_sources), dtype)
    h, w = only_if(eigen.signs.min() < 0, orthogonalize, (eigen.scaled, filtered(w + w.T, eigen)), eigen)
    return h @ spectrum(w)[1]
