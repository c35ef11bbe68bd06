"""The number of sources: the rank of the cumulant, judged against its sampling noise."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxica._src import inputs
from jaxica._src.batching.dispatch import over_batch
from jaxica._src.batching.memory import require_memory
from jaxica._src.batching.tiles import tiled
from jaxica._src.linalg import nonzero
from jaxica._src.precision import epsilon, float_type
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics.accumulate import Summary, centralize, jackknife
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.whitening import whiten

N_BLOCKS = 32
_SIGNIFICANT = 2.4  # noise has a spectral norm of twice its longest row; the rest is a margin for chance


def require_blocks(y: inputs.AnyArray) -> None:
    """The jackknife holds a few sets of moments for each block."""
    n = dimension(y.shape[-2] + 1, jnp.iscomplexobj(y))
    needed = 6 * N_BLOCKS * n**2 * jnp.finfo(float_type(y.dtype)).dtype.itemsize
    require_memory(
        needed,
        f"Resampling {y.shape[-2]} sensors",
        "Use fewer sensors, such as the leading principal components.",
    )


def noisy_spectrum(y: Array, mask: Array | None) -> tuple[Array, Array, Array]:
    """The whitened cumulant's eigenvalues by falling magnitude, the magnitude that noise alone could give
    each if it were the first with no source behind it, and whether the input is usable."""
    y = lax.stop_gradient(y)
    whole, others = jackknife(y, mask, N_BLOCKS)
    statistics = whiten(centralize(len(y), whole))
    values, vectors = spectrum(statistics.cumulant)
    order = jnp.argsort(-jnp.abs(values))
    values, vectors = values[order], vectors[:, order]

    def deviation(other: Summary) -> Array:
        cumulant = whiten(centralize(len(y), other)).cumulant
        return vectors.T @ (cumulant - statistics.cumulant) @ vectors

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


def _count(y: Array, mask: Array | None) -> Array:
    values, floor, usable = noisy_spectrum(y, mask)
    count = jnp.where(jnp.abs(values) > floor, jnp.arange(1, len(values) + 1), 0).max()
    return jnp.where(usable, count, -1).astype(jnp.int32)


def count_sources(y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The estimated number of non-Gaussian sources in each mixture `(..., sensors, samples)`.

    It is 0 for Gaussian data, and -1 for input that is not finite, constant, or under 64 samples. It cannot
    exceed `J (J + 1) / 2` for real sensors, or `J^2` for complex ones.
    """
    x, used = inputs.samples(y, mask)
    require_blocks(x)
    return over_batch(tiled, _count, x.shape[:-2], x, used)
