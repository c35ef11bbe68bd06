"""The statistics of the whitened samples: all that the algebra sees of a recording."""

import jax.numpy as jnp
from jax import lax

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.numerics.linalg import add_diagonal, inner_products, nonzero, squared
from jaxica._src.numerics.precision import epsilon
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Blocks, Statistics
from jaxica._src.statistics.frame import Survey, in_frame
from jaxica._src.statistics.levels import common_levels
from jaxica._src.statistics.outliers import Screened
from jaxica._src.types import Mask, Samples, Square


def whiten(statistics: Statistics) -> Statistics:
    """Finish the whitening that the frame began. A Cholesky factor, unlike eigenvectors, is smooth."""
    frame, covariance, pseudo = statistics.frame, statistics.covariance, statistics.pseudo
    assert covariance is not None and pseudo is not None

    # What an axis adds to the stronger ones decides whether it holds more than rounding.
    fixed, rounding = lax.stop_gradient((covariance, squared(frame.forward * frame.rounding).sum(1)))
    ridge = 10 * len(fixed) * epsilon(fixed) * fixed.diagonal().real + 1e-30
    live = inverse_factor(add_diagonal(fixed, ridge)).diagonal().real ** -2 > rounding + 4 * ridge
    whitener = inverse_factor(add_diagonal(jnp.where(live[:, None] & live, covariance, 0), ~live))
    whitener = jnp.where(live[:, None], whitener, 0)
    inverse = covariance @ whitener.conj().T
    fourth, blocks = statistics.fourth, statistics.blocks
    if blocks is not None:
        axes = whitener @ blocks.axes
        similar = blocks.parts.covariance @ (axes.conj().T @ axes)
        levels, real = common_levels(similar, blocks.shares, live.sum())
        blocks = Blocks(*lax.stop_gradient((blocks.parts, axes)), real * blocks.shares * (levels - 1) ** 2)
    return statistics._replace(
        frame=frame._replace(forward=whitener @ frame.forward, backward=frame.backward @ inverse),
        covariance=whitener @ inverse,
        pseudo=whitener @ pseudo @ whitener.T,
        fourth=None if fourth is None else hermitian.transform(fourth, whitener),
        blocks=blocks,
    )


def second_order(kept: Screened) -> Statistics:
    """The whitened statistics, without the fourth moments."""
    frame, count, finite = kept.survey

    def sums(found: Survey, y: Samples, used: Mask) -> tuple[Square, Square]:
        z = in_frame(found.frame, found.finite, y, used)
        return inner_products(z, z)

    totals = sum_over_samples(sums, kept.survey, kept.y, kept.mask, cached_length(len(kept.y)))
    covariance, pseudo = (x / nonzero(count) for x in totals)
    return whiten(Statistics(frame, covariance, pseudo, None, count, finite, kept.n_outliers))
