"""The number of sources: the rank of the cumulant, judged against its sampling noise."""

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.numerics.linalg import nonzero
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.pooling import jackknife
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import Count, Mask, Samples

N_BLOCKS = 32
_SIGNIFICANT = 2.4  # noise has a spectral norm of twice its longest row; the rest is a margin for chance


def noisy_spectrum(y: Samples, mask: Mask) -> tuple[Array, Array, Array]:
    """The whitened cumulant's eigenvalues by falling magnitude, the magnitude that noise alone could give
    each if it were the first with no source behind it, and whether the input is usable."""
    y = lax.stop_gradient(y)
    whole, others = jackknife(y, mask, N_BLOCKS, len(y))
    statistics = whiten(whole)
    values, vectors = spectrum(statistics.cumulant())
    order = jnp.argsort(-jnp.abs(values))
    values, vectors = values[order], vectors[:, order]

    def deviation(other: Statistics) -> Array:
        return vectors.T @ (whiten(other).cumulant() - statistics.cumulant()) @ vectors

    variance = (lax.map(deviation, others) ** 2).sum(0)
    # Row i of the trailing block that starts at r has the squared length sum(variance[i, r:]).
    rows = jnp.where(jnp.tri(len(values), dtype=bool), lax.cumsum(variance, 1, reverse=True), 0)
    level = jnp.sqrt(rows.max(0))
    usable = statistics.finite & (statistics.n_samples >= 2 * N_BLOCKS) & statistics.live.any()
    return (
        values,
        jnp.maximum(_SIGNIFICANT * level, 100 * epsilon(values) * nonzero(jnp.abs(values[0]))),
        usable,
    )


def count_eigenvalues(y: Samples, mask: Mask) -> Count:
    values, floor, usable = noisy_spectrum(y, mask)
    count = jnp.where(jnp.abs(values) > floor, jnp.arange(1, len(values) + 1), 0).max()
    return jnp.where(usable, count, -1).astype(jnp.int32)
