"""Algorithm 1 for many sources, without its `R^2 x R^2` system.

With the orthonormal eigenmatrices as the columns of E, the null space of the system is the fixed space of
`W -> E^T sym(E W E^T) E`, where `sym` symmetrizes the four indices. Conjugate gradients project a random W
onto it, and the eigenvectors of that one W give Q.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.algebra.eigenmatrices import Eigenmatrices
from jaxica._src.execution.loops import only_if
from jaxica._src.numerics.linalg import nonzero, squared
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.krylov import Iterate, krylov
from jaxica._src.statistics.hermitian import symmetrize
from jaxica._src.types import Count, Flag

_MAX_STEPS = 300
_TOLERANCE = 1e-5


def _project(
    w: Array, eigen: Eigenmatrices, complex: bool, kept: float, max_steps: Count | int
) -> tuple[Array, Count]:
    """The projection `Q D Q^T` of `w`, in units of H, and the steps taken.

    Noise leaves no space exactly fixed, and the iteration would end at zero. It therefore stops when less
    than the share `kept` of the energy is left, and so acts as a spectral filter.
    """
    span = (eigen.scaled / nonzero(eigen.lengths)).astype(jnp.float32)  # enough to start the fit
    w = w.astype(span.dtype)
    least = kept * squared(w).sum()

    def defect(x: Array) -> Array:
        image = span.T @ symmetrize(span @ x @ span.T, complex) @ span
        return x - (image + image.T) / 2

    def enough(removed: Iterate) -> Flag:
        energy = squared(w - removed.x).sum()
        return (squared(removed.residual).sum() <= _TOLERANCE**2 * energy) | (energy <= least)

    removed = krylov(defect, defect(w), 0, max_steps, enough=enough)
    return (w - removed.x) / nonzero(eigen.lengths[:, None] * eigen.lengths), removed.steps


def fixed_space_terms(eigen: Eigenmatrices, complex: bool, key: Array) -> Float[Array, "N R"]:
    """The R nearly rank-1 matrices."""
    n_sources = len(eigen.lengths)
    w = jax.random.normal(key, (n_sources, n_sources), jnp.float32)
    # The fixed space holds about 2 / R of a random matrix.
    w, steps = _project(w + w.T, eigen, complex, 0.8 / n_sources, _MAX_STEPS)

    def orthogonalize(state: tuple[Array, Array], data: tuple[Eigenmatrices, Array]) -> tuple[Array, Array]:
        # With mixed signs Q is not orthogonal. Whitening by a definite member of the space makes it so.
        values, vectors = spectrum(_project(jnp.diag(data[0].lengths ** 2), data[0], complex, 0, data[1])[0])
        lengths = jnp.sqrt(jnp.maximum(jnp.abs(values), 1e-6 * values[-1]))
        return state[0] @ vectors * lengths, (vectors / lengths).T @ state[1] @ (vectors / lengths)

    h, w = only_if(eigen.signs.min() < 0, orthogonalize, (eigen.scaled, w), (eigen, steps))
    return h @ spectrum(w)[1]
