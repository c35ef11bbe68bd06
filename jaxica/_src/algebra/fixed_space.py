"""Algorithm 1 for many sources, without its `R^2 x R^2` system.

With the orthonormal eigenmatrices as the columns of E, the null space of the system is the fixed space of
`W -> E^T sym(E W E^T) E`, where `sym` symmetrizes the four indices. That map's eigenvalues lie in [0, 1], so
a polynomial filter draws any W towards the fixed space, and still does when noise has lowered it.
"""

import math
import os

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.algebra.eigenmatrices import Eigenmatrices
from jaxica._src.algebra.limits import n_entries
from jaxica._src.linalg import nonzero, norm
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics.hermitian import dimension, symmetrize

_GAIN = float(
    os.environ.get("GAIN", 7)
)  # natural logarithm of the factor by which the filter favours the fixed space


def _bulk_edge(n_sensors: int, n_sources: int, complex: bool) -> float:
    """Where the other eigenvalues end: the largest squared cosine between two random subspaces of these sizes."""
    total = dimension(dimension(n_sensors, complex), False)
    p, q = n_entries(n_sensors, complex) / total, dimension(n_sources, False) / total
    return min((math.sqrt(p * (1 - q)) + math.sqrt(q * (1 - p))) ** 2, 0.998)


def fixed_space_terms(eigen: Eigenmatrices, n_sensors: int, complex: bool, key: Array) -> Array:
    """The R nearly rank-1 matrices `(N, R)`."""
    n_sources = len(eigen.lengths)
    span = (eigen.scaled / nonzero(eigen.lengths)).astype(jnp.float32)  # enough to start the fit
    edge = _bulk_edge(n_sensors, n_sources, complex)

    def chebyshev(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        previous, w = pair
        image = span.T @ symmetrize(span @ w @ span.T, complex) @ span
        size = nonzero(norm(w))
        return w / size, (2 * (2 / edge * image - w) - previous) / size

    w = jax.random.normal(key, (n_sources, n_sources), span.dtype)
    degree = math.ceil(_GAIN / math.acosh(2 / edge - 1))
    w = lax.fori_loop(0, degree, chebyshev, (w + w.T, w + w.T))[1].astype(eigen.lengths.dtype)
    # In units of H this W is Q D Q^T, and the cumulant itself is the signature.
    w = w / nonzero(eigen.lengths[:, None] * eigen.lengths)
    return eigen.scaled @ spectrum(w)[1]
