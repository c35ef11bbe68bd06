"""The default check that the data determine the columns. It reads the cumulant, never the samples again."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.algebra.limits import n_entries
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.fit import model
from jaxica._src.fit.model import Target, Terms
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    nonzero,
    norm,
    real_rows,
    squared,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.pipeline.unmixing import powers
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.hermitian import outer, unpack


def freedom(statistics: Statistics, n_sources: int) -> Array:
    """The cumulant's entries less the model's parameters, on the live axes."""
    complex, ranks = statistics.complex, range(len(statistics.live) + 1)
    table = [n_entries(j, complex) - n_sources * (2 * j - 1 if complex else j) for j in ranks]
    return jnp.asarray(np.maximum(table, 1), statistics.fourth.dtype)[statistics.live.sum()]


def _standardized(from_white: Array) -> Array:
    """The map to the sensors themselves, each in units of its own deviation."""
    return from_white / nonzero(norm(from_white, 1))[:, None].astype(from_white.dtype)


def _sensitivity(terms: Terms, target: Target, from_white: Array) -> Array:
    """Each column's mean squared angular error for unit noise in each entry of the target."""
    columns, eps = terms.columns, epsilon(terms.columns)
    size, n_sources = real_rows(columns).shape
    if not model.is_dense(columns):
        overlap = columns.conj().T @ columns  # the part of the normal matrix that treats all sensors alike
        gains = squared(inverse_factor(add_diagonal(overlap * squared(overlap), 8 * eps))).sum(0)
        return size / 4 * gains / terms.kurtoses**2
    normal = model.linearize(terms, None, target._replace(ridge=0 * target.ridge))[1]
    assert isinstance(normal, jax.Array)
    half = inverse_factor(add_diagonal(normal, 2 * eps * normal.diagonal() + eps**2))
    moves = from_real_rows(half.T.reshape(size, n_sources, -1), columns)
    standard = _standardized(from_white)
    moves, seen = jnp.tensordot(standard, moves, 1), standard @ columns
    power = squared(seen).sum(0)
    along = (seen.conj()[..., None] * moves).sum(0) / power[:, None].astype(seen.dtype)
    across = (squared(moves - seen[..., None] * along)).sum(0)
    return across.sum(1) / power / terms.kurtoses**2


def columns_determined(terms: Terms, target: Target, statistics: Statistics, variance: Array) -> Array:
    """Whether the first-order error of every column is small, for noise of this `variance` in the target.

    A wrong fit tends to spend a term on noise, which has no power in the covariance, or two terms on one
    source. The first-order error understates both, so they tighten the limit. The constants were fitted
    on simulated mixtures, to pass those within 10 degrees and stop those beyond 30.
    """
    columns = terms.columns
    error = jnp.sqrt(variance * _sensitivity(terms, target, statistics.to_sensors()).max())
    weakest: Array | float = 0.3
    if statistics.sampled:
        each = powers(columns, statistics)[0][:-1]
        weakest = jnp.maximum(each.min() / each.mean(), -0.5)
    closest = 1 - add_diagonal(squared(columns.conj().T @ columns), -1).max()
    return error < jnp.minimum(0.087 * jnp.exp(3 * weakest) * closest**0.65, 0.33)


def pairs_determined(kurtoses: Array, count: Array, complex: bool) -> Array:
    """With orthogonal columns, a pair of sources is free to turn only if both are Gaussian.

    A Gaussian kurtosis has variance 24 / count, or 4 / count if complex. The best rotation of a Gaussian
    pair passes the limit about once in a hundred times.
    """
    weakest = jnp.sort(squared(kurtoses))[:2].sum()
    return weakest * count > (4 * 15 if complex else 24 * 11)


def contracted(columns: Array, statistics: Statistics) -> Array:
    """The cumulant contracted with each column on three sides: a second estimate, with little bias."""
    return (unpack(statistics.cumulant() @ outer(columns), statistics.complex) * columns).sum(1)


def _obliquity(columns: Array, images: Array, statistics: Statistics, tail: float = 1) -> Array:
    """The squared cross-cumulants over what sampling gives, leaving out the weakest source's. It is seldom
    over 1/2 unless noise has left the whitened columns oblique. `tail` widens heavy tails' variance."""
    cross = columns.conj().T @ images
    kurtoses, n = cross.diagonal().real, len(cross)
    variance = 6 + jnp.where(kurtoses > 0, 20 * tail * kurtoses, 3 * jnp.maximum(kurtoses, -1.2))
    counted = ~np.eye(n, dtype=bool) & (jnp.abs(kurtoses) > jnp.abs(kurtoses).min())
    mean = jnp.where(counted, squared(cross) / variance, 0).sum() / max(n - 1, 1) ** 2
    return mean * statistics.n_samples * (3 if statistics.complex else 1)


def column_wasted(columns: Array, statistics: Statistics) -> Array:
    """Whether JADE has spent a column on the noise that fills the weakest axes.

    The cumulant does not confirm such a column, nor does it a Gaussian source's. But noise is faint, is no
    stronger than the weakest axis, and leaves the other columns oblique. The constants were set on
    simulated mixtures.
    """
    standard, images = _standardized(statistics.to_sensors()), contracted(columns, statistics)
    seen = standard @ columns
    power = squared(seen).sum(0)
    share, floor = power / jnp.median(power), squared(standard).sum(0).min()
    gap = 1 - squared((unit_columns(seen).conj() * unit_columns(standard @ images)).sum(0))
    oblique = jnp.clip(_obliquity(columns, images, statistics), 0.5, 2)
    doubtful = jnp.minimum(gap, 0.22) * oblique > 0.16 * share * power / floor
    quiet = _obliquity(columns, images, statistics, tail=3) < 0.3  # heavy tails have outliers without noise
    cleared = (share > 0.8) | ((share > 0.15) & (power > 1.75 * floor) & quiet)
    return (doubtful & ~cleared).any()
