"""Expectation propagation (EP), and the gradient of the likelihood that it gives.

The exact posterior of the sources has exponentially many terms. EP puts one Gaussian, its *site*, in place of
each real source at each sample, and tunes it against the source's law. The two parts of a circular source
share one variance. A fixed number of sweeps from a fixed start keeps every result a smooth function of the
sample and of the model.

Samples lie on the last axis, and all the algebra of one sample is elementwise along it.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.likelihood.model import NOISE_FLOOR, RealModel, if_ring
from jaxica._src.likelihood.tilt import tilt
from jaxica._src.numerics.linalg import short_sum

CHUNK = 320  # samples in flight
SWEEPS = 6
_STEP = 0.55  # share of the way to its target that a sweep moves each source's mean and variance
_RING_STEP = 0.8  # a ring has no level to stick to too early
_UNSETTLED = 20  # squared deviations between a sample's sites and their targets, at which it counts half
_TINY = 1e-6  # keeps a zero column finite


class Sites(NamedTuple):
    mean: Array  # (N, samples)
    variance: Array


def _solve(model: RealModel, z: Array, sites: Sites, probes: Array) -> list[Array]:
    """The rows of `L^-1 [probes, z - A mean]`, where `L L^T = C` is the covariance that the sites imply.

    Unrolled on a shrinking matrix, this takes a third of the time of `inverse_factor` on lanes.
    """
    a = model.columns.T
    covariance = (a[:, None] * a) @ sites.variance + model.covariance[..., None]
    residual = z - short_sum(model.columns[..., None] * sites.mean[:, None])
    probes = jnp.broadcast_to(probes[..., None], probes.shape + z.shape[-1:])
    rest = jnp.concatenate([covariance, probes, residual[:, None]], 1)
    rows = []
    for left in reversed(range(len(z))):
        row = rest[0, 1:] * lax.rsqrt(jnp.maximum(rest[0, 0], NOISE_FLOOR / 2))
        rows.append(row[left:])
        rest = rest[1:, 1:] - row[:left, None] * row
    return rows


def _pooled(circular: Array | None, alpha: Array) -> Array:
    """With the mean over the two parts of each circular source in their place."""
    if circular is not None:
        same = jnp.eye(len(alpha), dtype=alpha.dtype)
        alpha = jnp.where(circular, (same + jnp.roll(same, len(alpha) // 2, 0)) / 2, same) @ alpha
    return alpha + _TINY


def _cavity(sites: Sites, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """Its centre and variance, from each column's `alpha = a^T C^-1 a` and `beta = a^T C^-1 (z - A mean)`."""
    return sites.mean + beta / alpha, jnp.maximum(1 / alpha - sites.variance, 0)


def first_sites(model: RealModel, circular: Array | None, z: Array) -> Sites:
    zero = jnp.zeros((len(model.columns), z.shape[-1]), z.dtype)
    return Sites(zero + model.centres[:, None], zero + model.power(circular)[:, None] + NOISE_FLOOR)


def propagate(
    model: RealModel, circular: Array | None, z: Array, start: Sites, sweeps: int
) -> tuple[Sites, Array]:
    """The tuned sites, and the posterior mean `(N, samples)`."""
    # Wide sites let every peaked source claim to be silent at once, and the fit then chases that error.
    widest = ((model.power(circular) + NOISE_FLOOR) * (1.5 + 12 * model.flatness(circular) ** 2))[:, None]
    step = if_ring(circular, _RING_STEP, _STEP)[..., None]

    def sweep(state: tuple[Sites, Array], _: None) -> tuple[tuple[Sites, Array], None]:
        rows = _solve(model, z, state[0], model.columns.T)
        alpha = _pooled(circular, reduce(jnp.add, (row[:-1] ** 2 for row in rows)))
        beta = reduce(jnp.add, (row[:-1] * row[-1] for row in rows))
        centre, width = _cavity(state[0], alpha, beta)
        target = tilt(model, circular, centre, width)
        slope = step * target.slope + (1 - step) * beta
        curvature = step * target.curvature + (1 - step) * alpha
        least = 1 / (width + widest)
        curvature = (curvature + least + jnp.sqrt((curvature - least) ** 2 + least**2)) / 2  # a soft maximum
        variance = jnp.maximum(1 / curvature - width, 0)
        return (Sites(centre - slope * (variance + width), variance), centre - width * target.slope), None

    return lax.scan(sweep, (start, start.mean), length=sweeps)[0]


def scores(model: RealModel, circular: Array | None, z: Array) -> RealModel:
    """The gradient of each real sample's log-density, with the samples on a new last axis.

    For the columns and the noise it is the gradient of the Gaussian density that the sites imply, corrected
    to first order for how each source's mean and variance change when its true law replaces its site.
    """
    mean, variance = sites = propagate(model, circular, z, first_sites(model, circular, z), SWEEPS)[0]
    identity = jnp.eye(len(z), dtype=z.dtype)
    rows = _solve(model, z, sites, identity)
    precision = reduce(jnp.add, (row[:-1, None] * row[:-1] for row in rows))
    u = reduce(jnp.add, (row[:-1] * row[-1] for row in rows))  # C^-1 (z - A mean)
    b = jnp.tensordot(model.columns, precision, 1)  # C^-1 a
    alpha, beta = _pooled(circular, short_sum(model.columns[..., None] * b, 1)), model.columns @ u
    tilted = tilt(model, circular, *_cavity(sites, alpha, beta))
    shift = (beta - tilted.slope) / alpha
    du = -short_sum(shift[:, None] * b)
    sources, d_sources = mean + variance * beta, shift + variance * (model.columns @ du)
    widening = (alpha - tilted.curvature) / alpha**2 + shift**2
    # An ambiguity widens every source that it involves, but must count once. So a source counts in full only
    # where the sample resolves it, and a peaked one, whose ambiguities are the widest, for less.
    widening *= (alpha * variance) ** 2 * jnp.tanh(3 * model.flatness(circular))[:, None]
    wider = widening[:, None] * b
    relief = short_sum(wider[:, :, None] * b[:, None]) - precision
    # `tensordot` would merge the samples with another axis, and the loop for `relief` would not vectorize.
    relieved = jnp.kron(model.columns, identity) @ relief.reshape(-1, z.shape[-1])
    d_columns = relieved.reshape(b.shape) * variance[:, None] - wider
    d_weights = (tilted.shares - jnp.exp(model.log_weights)[..., None]) * if_ring(circular, 1 / 2)[..., None]
    gradient = RealModel(
        d_columns + (u + du) * sources[:, None] + u * d_sources[:, None],
        (u[:, None] * (u + du) + du[:, None] * u + relief) / 2,
        d_weights,
        tilted.d_means,
        tilted.d_variances,
        tilted.slope,
    )
    # A few samples that EP has not settled would make the sum too rough to have a zero.
    weight = 1 / (1 + short_sum(alpha * shift**2) / _UNSETTLED)
    return jax.tree.map(lambda x: weight * x, gradient)
