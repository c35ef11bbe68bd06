"""The number of sources: the rank of the cumulant, judged against its sampling noise."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxica._src.numerics.linalg import nonzero, off_diagonal
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import Count, Flag, Quartic, Scalar
from jaxica._src.uncertainty.blocks import SIGNIFICANT, chance, variance

_FEWEST = 64  # samples


class Tally(NamedTuple):
    n_sources: Count
    """-1 for input that cannot be used."""
    complete: Flag
    """Whether those sources leave nothing of the cumulant but noise."""
    rank: Count
    eigenvalues: Float[Array, " N"]
    """Of the whitened cumulant, by falling magnitude."""
    floor: Float[Array, " N"]
    """The magnitude that noise alone could give each."""


def _levels(noise: Quartic, paired: Scalar) -> Float[Array, " N"]:
    """The deviation of each eigenvalue, were it the first with no source behind it: the length of its row in
    the block of `noise` that starts there, or of a typical row."""
    n, trailing = len(noise), np.tri(len(noise), dtype=bool)
    others = lax.cumsum(off_diagonal(noise), 1, reverse=True)
    # A heavy tail makes its own eigenvalue uncertain, but not absent. Without a source, a diagonal entry has
    # at most four times the variance of the others, plus what `paired` sources give it.
    bound = jnp.where(np.arange(n) < n - 1, 4 * others / np.maximum(n - 1 - np.arange(n), 1), jnp.inf)
    rows = others + jnp.minimum(noise.diagonal()[:, None], bound + 4 * paired)
    return jnp.sqrt(jnp.maximum(rows.diagonal(), jnp.nanmedian(jnp.where(trailing, rows, jnp.nan), 0)))


def count_eigenvalues(statistics: Statistics) -> Tally:
    statistics = whiten(lax.stop_gradient(statistics))
    blocks, (values, vectors) = statistics.blocks, spectrum(statistics.cumulant())
    assert blocks is not None
    order, index = jnp.argsort(-jnp.abs(values)), jnp.arange(len(values))
    values, basis = values[order], vectors[:, order].T @ hermitian.lift(blocks.axes)
    noise = variance((basis @ blocks.moves()[1] @ basis.T) ** 2, blocks.shares)
    rounding = 100 * epsilon(values) * jnp.maximum(jnp.abs(values[0]), 1)
    paired = (jnp.abs(values[:2]) + 3).prod() / statistics.n_samples  # the variance of a mean of s_1^2 s_2^2
    # Two very heavy tails seldom peak together. No block shows it, and it passes for a negative kurtosis.
    unseen = jnp.sqrt(jnp.abs(values[:2].prod()) / statistics.n_samples) * (values < 0)
    floor = jnp.maximum(SIGNIFICANT * jnp.maximum(_levels(noise, paired), unseen), rounding)
    count = jnp.where(jnp.abs(values) > floor, index + 1, 0).max()

    left = index >= count
    rest = left[:, None] * left * noise + jnp.diag(left * (rounding**2 + unseen**2))
    n_terms = rest.sum() ** 2 / nonzero((rest**2).sum()) / 4  # the cumulant's symmetries repeat each
    complete = (left * values**2).sum() <= chance(n_terms) * rest.sum()
    rank = statistics.live.sum()
    complete &= (count < (rank**2 if statistics.complex else rank * (rank + 1) // 2)) | (rank == 1)
    usable = statistics.finite & (statistics.n_samples >= _FEWEST) & (rank > 0)
    return Tally(jnp.where(usable, count, -1).astype(jnp.int32), complete | ~usable, rank, values, floor)
