"""From Hermitian matrices `A D_k A^H` to the columns of A (SOBIUM, De Lathauwer and Castaing 2008)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.systems import phi_system
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.numerics.linalg import add_diagonal, off_diagonal, real_rows, squared
from jaxica._src.numerics.precision import epsilon
from jaxica._src.pipeline.plan import TOLERANCE
from jaxica._src.solvers.congruence import congruence
from jaxica._src.solvers.eigenspace import leading_span
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.solvers.manifold import rotated
from jaxica._src.statistics.hermitian import outer, pack, unpack
from jaxica._src.types import Columns, Flag, MatrixSet
from jaxica._src.uncertainty.blocks import SIGNIFICANT
from jaxica._src.uncertainty.profiles import contrasts


class Factored(NamedTuple):
    columns: Columns
    diagonals: Float[Array, "K R"]
    determined: Flag
    converged: Flag


def by_phi(span: Float[Array, "N R"], complex: bool, *, rough: bool) -> tuple[Columns, Flag]:
    """From a basis of the `a_r a_r^H`. The null space of Φ is `F diag F^T`, where `span @ F` are those."""
    w, converged = congruence(phi_system(unpack(span, complex), rough), rough=rough)
    return dominant_columns(span @ jnp.linalg.inv(w), complex), converged


def _distinct(diagonals: Float[Array, "K R"], covariance: Float[Array, "R R"]) -> Flag:
    """Whether any two differ by twice what chance would give them."""
    contrast = contrasts(*lax.stop_gradient((diagonals, covariance[None])))
    return (contrast > 4 * (len(diagonals) ** 0.5 + SIGNIFICANT) ** 2).all()


def _square(m: MatrixSet) -> Factored:
    """The noise of a rotated entry is taken to be a factor for its row times one for its column."""
    (n, _, count), (w, converged) = m.shape, congruence(m, rough=False)
    columns, turned = jnp.linalg.inv(w), rotated(m, w.conj().T)
    diagonals, rows = jnp.diagonal(turned).real, squared(w).sum(1)
    noise = (
        squared(turned).sum(2) / max(count - 2, 1)
        + epsilon(m) ** 2 * squared(m).mean() * rows[:, None] * rows
    )
    logs = off_diagonal(jnp.log(noise)).sum(1)
    own = (logs - logs.sum() / (2 * n - 2)) * 2 / (n - 2) if n > 2 else logs
    own = 2 * jnp.exp(own) * (n > 1) + rounding_level(m) * squared(diagonals).mean(0)

    gram, lengths = diagonals.T @ diagonals, squared(columns).sum(0)
    sizes = gram.diagonal()
    variances = lengths @ off_diagonal(noise * sizes[:, None] / (sizes[:, None] * sizes - gram**2)) / lengths
    sharp = (variances < np.tan(TOLERANCE) ** 2).all()
    return Factored(columns, diagonals, sharp & _distinct(diagonals, jnp.diag(own)), converged)


def _overcomplete(m: Inexact[Array, "J J K"], n_sources: int) -> Factored:
    packed = pack(m)
    columns, converged = by_phi(leading_span(packed, n_sources), jnp.iscomplexobj(m), rough=False)
    b = outer(columns)
    half = inverse_factor(add_diagonal(b.T @ b, 4 * epsilon(b)))
    diagonals = packed.T @ b @ half.T @ half
    freedom = max(m.shape[2] * (len(b) - n_sources) - real_rows(columns).size + n_sources, 1)
    noise = squared(packed - b @ diagonals.T).sum() / freedom + rounding_level(b) * squared(packed).mean()
    return Factored(columns, diagonals, _distinct(diagonals, noise * half.T @ half), converged)


def factored(m: Inexact[Array, "J J K"], n_sources: int) -> Factored:
    """The columns have any length."""
    if n_sources >= len(m):
        return _square(m) if n_sources == len(m) else _overcomplete(m, n_sources)
    axes = leading_span(m.reshape(len(m), -1), n_sources)
    found = _square(rotated(m, axes))
    return found._replace(columns=axes @ found.columns)
