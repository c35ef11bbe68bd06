"""The public decomposition of a set of matrices."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Inexact, Int, Shaped

from jaxica._src.algebra.limits import max_sources
from jaxica._src.api import inputs
from jaxica._src.api.announce import announce_bases
from jaxica._src.api.options import check_n_sources
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.export import exportable
from jaxica._src.execution.loops import select
from jaxica._src.execution.memory import require_memory
from jaxica._src.numerics.linalg import nonzero, norm, squared, unit_columns
from jaxica._src.numerics.precision import as_float
from jaxica._src.pipeline.canonical import arrangement
from jaxica._src.pipeline.matrices import factored
from jaxica._src.pipeline.verdict import first_of
from jaxica._src.result.status import Status
from jaxica._src.statistics.hermitian import dimension


class Decomposition(NamedTuple):
    """Matrix k is `mixing @ diag(diagonals[k]) @ mixing^H`, up to the relative `residual`."""

    mixing: Inexact[Array, "... J R"]
    diagonals: Float[Array, "... K R"]
    residual: Float[Array, "..."]
    status: Int[Array, "..."]

    @property
    def ok(self) -> Array:
        return self.status == Status.OK.value


exportable(Decomposition)


def _decompose(matrices: Shaped[Array, "K J J"], *, n_sources: int) -> Decomposition:
    given = jnp.moveaxis(as_float(matrices), 0, -1)
    finite = jnp.isfinite(given).all()
    scale = lax.stop_gradient(nonzero(jnp.where(finite, jnp.abs(given).max(), 0)))
    given = jnp.where(finite, given, 0) * (1 / scale)
    m = (given + given.conj().swapaxes(0, 1)) / 2
    columns, diagonals, determined, converged = factored(m, n_sources)
    usable = jnp.isfinite(columns.sum() + diagonals.sum()) & (norm(m) > 0)
    columns, diagonals = jnp.where(usable, columns, 0), jnp.where(usable, diagonals, 0)
    mixing, diagonals = unit_columns(columns), diagonals * squared(columns).sum(0)
    residual = norm(given - (mixing[:, None] * mixing.conj()) @ diagonals.T) / nonzero(norm(given))
    order = arrangement(mixing, norm(diagonals, 0), jnp.ones(len(m), scale.dtype), None)
    status = first_of(
        (~finite, Status.NOT_FINITE),
        (~(determined & usable), Status.NOT_DETERMINED),
        (~converged, Status.NOT_CONVERGED),
    )
    result = mixing @ order, scale * diagonals @ (order != 0), residual
    return Decomposition(*select(usable & converged, result, lax.stop_gradient(result)), status)


def decompose_matrices(matrices: ArrayLike, n_sources: int) -> Decomposition:
    """Write Hermitian matrices `(..., K, J, J)` as `A D_k A^H`, with real diagonals D and unit columns A.

    A need not be orthogonal. It may have more columns than rows, up to K and to the `max_sources` of "phi".
    The result is `NOT_DETERMINED` where two diagonals are proportional to within the residual.
    """
    m, n_sources = inputs.matrix_set(matrices), check_n_sources(n_sources)
    (count, n), complex = m.shape[-3:-1], jnp.iscomplexobj(m)
    limit = max(min(max_sources(n, complex=complex, method="phi"), count), n if count > 1 else 1)
    if n_sources > limit:
        raise ValueError(f"{count} matrices {n} x {n} determine at most {limit} columns, not {n_sources}.")
    system = 4 * dimension(dimension(n - 1, False), complex) * n_sources**2 + n_sources**4
    numbers = 12 * count * max(n, n_sources) ** 2 + 4 * n * n * n_sources + system * (n_sources > n)
    require_memory(
        numbers * max(m.dtype.itemsize, 4), f"A set of {count} matrices {n} x {n}", "Ask for fewer columns."
    )
    result = over_batch(_decompose, m.shape[:-3], m, n_sources=n_sources)
    announce_bases(result.status)
    return result
