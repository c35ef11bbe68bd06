"""Error bars for the columns, from contiguous blocks of samples, so that they hold for correlated samples."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.count import require_blocks
from jaxica._src.api.options import make_plan
from jaxica._src.api.separate import broadcast_mixture, paired
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.execution.host import by_count
from jaxica._src.likelihood.fit import column_scores
from jaxica._src.numerics.keys import member_key
from jaxica._src.numerics.linalg import norm, squared, unit_columns
from jaxica._src.numerics.matching import best_order
from jaxica._src.pipeline.determinacy import contracted
from jaxica._src.pipeline.estimate import estimate
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.mixture import Mixture
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import centred
from jaxica._src.statistics.pooling import jackknife
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import AnyArray, Mask, Samples
from jaxica._src.uncertainty.count import N_BLOCKS


def _across(moves: Array, columns: Array) -> Array:
    """The summed squares of `moves` `(blocks, J, R)` at right angles to the unit `columns`."""
    return squared(moves - columns * (columns.conj() * moves).sum(1, keepdims=True)).sum((0, 1))


def _jackknife_variance(plan: Plan, y: Array, mask: Array | None, mixing: Array) -> Array:
    def seen(columns: Array, statistics: Statistics) -> Array:
        columns = unit_columns(statistics.to_sensors() @ columns)
        return columns * jnp.sign((columns.conj() * mixing).sum(0))

    def without(other: Statistics) -> tuple[Array, Array]:
        statistics = whiten(other)
        columns = estimate(plan, statistics, init=mixing, noise=None, key=member_key(None), stay=True).columns
        columns = columns if plan.fits else columns[:, best_order(mixing, statistics.to_sensors() @ columns)]
        return seen(columns, statistics), seen(contracted(columns, statistics), statistics)

    def variance(x: Array) -> Array:
        return _across(x - x.mean(0), mixing) * (N_BLOCKS - 1) / N_BLOCKS

    columns, second = lax.map(without, jackknife(y, mask, N_BLOCKS, plan.n_axes)[1])
    if plan.method != "jade" or plan.fits:
        return variance(columns)
    # JADE whitens the noise with the signal, which biases it in a way that no resampling shows. The gap to
    # the second estimate measures it.
    gap = second - columns
    bias = jnp.maximum(_across(gap.mean(0)[None], mixing) - variance(gap), 0)
    return variance(columns) + jnp.where(
        variance(gap) < 0.03, bias, 0
    )  # a Gaussian source contracts to noise


def _likelihood_variance(y: Array, mask: Array | None, mixture: Mixture) -> Array:
    assert mixture.posterior is not None
    whitener, columns, laws, gain, _ = mixture.posterior
    used = jnp.ones(y.shape[-1], bool) if mask is None else mask
    moves = column_scores(whitener @ centred(y, mixture.mean, mask), used, columns, laws, N_BLOCKS)
    # The whitened columns are `whitener @ mixing @ gain`, which gives the way back to the sensors.
    back = mixture.mixing @ gain @ jnp.linalg.pinv(columns)
    return _across(back @ moves @ jnp.linalg.inv(gain), mixture.mixing)


def _errors(y: Samples, mask: Mask, mixture: Mixture, *, plan: Plan) -> Array:
    y, mixture = lax.stop_gradient((y, mixture))
    variance = _jackknife_variance(plan, y, mask, mixture.mixing)
    if mixture.posterior is not None:
        variance = jnp.where(mixture.posterior.improved, _likelihood_variance(y, mask, mixture), variance)
    known = jnp.isfinite(variance) & (norm(mixture.mixing, 0) > 0)
    return jnp.where(known, jnp.arctan(jnp.sqrt(variance)), jnp.pi / 2)


def _for_count(n_sources: int, y: AnyArray, mask: AnyArray | None, mixture: Mixture) -> Array:
    mixing = mixture.mixing[..., :n_sources]
    if (posterior := mixture.posterior) is not None:  # without the padding of counted sources
        own = (*[np.s_[:]] * mixture.status.ndim, np.s_[:n_sources])
        laws = jax.tree.map(lambda x: x[own], posterior.model)._replace(noise=posterior.model.noise)
        gain = posterior.gain[..., :n_sources, :n_sources]
        posterior = posterior._replace(columns=posterior.columns[..., :n_sources], model=laws, gain=gain)
    plan = make_plan(
        y.shape[-2],
        n_sources,
        mixing.dtype,
        method=mixture.method,
        refine=mixture.refine,
        whiten=mixture.whiten,
        solver="auto",
    )
    return over_batch(
        _errors,
        y.shape[:-2],
        y,
        mask,
        dataclasses.replace(mixture, mixing=mixing, posterior=posterior),
        plan=plan,
    )


def standard_errors(y: ArrayLike, mixture: Mixture, *, mask: ArrayLike | None = None) -> Array:
    """`(..., R)`: each column's estimated root-mean-square angular error, in radians.

    `y` and `mask` are those that gave `mixture`. Samples may be correlated over spans well under a
    thirty-second of the recording. A column with no estimate gets a right angle.
    """
    x, used = inputs.samples(y, mask)
    if paired(x, mixture) != x.shape[:-2]:
        raise ValueError(f"y {x.shape} must be the samples that gave the mixture {mixture.mixing.shape}.")
    require_blocks(x)
    mixture = broadcast_mixture(x.shape[:-2], mixture)
    if is_traced(x, used, mixture) or (mixture.n_sources == mixture.mixing.shape[-1]).all():
        return _for_count(mixture.mixing.shape[-1], x, used, mixture)
    errors = by_count(_for_count, np.maximum(mixture.n_sources, 1), x, used, mixture)
    return jnp.where(
        np.arange(errors.shape[-1]) < np.asarray(mixture.n_sources)[..., None], errors, jnp.pi / 2
    )
