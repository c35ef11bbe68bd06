"""The sources given the samples, by expectation propagation (EP).

Each real source is a mixture of a few Gaussians. A complex source is two of them, turned by a phase, so a
complex mixture is a real one of twice the size. The exact posterior has exponentially many terms. EP puts one
Gaussian, its *site*, in place of each source at each sample, and tunes it against the source's law. A fixed
number of sweeps from a fixed start keeps every result a smooth function of the sample and of the model.

Samples lie on the last axis, and all the algebra of one sample is elementwise along it.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.execution.samples import split
from jaxica._src.numerics.linalg import add_diagonal, from_real_rows, real_matrix, real_rows, short_sum
from jaxica._src.types import Columns, Samples

CHUNK = 256  # samples in flight
NOISE_FLOOR = 1e-3  # of the whitened variance: bounds the likelihood, and the conditioning in float32
SWEEPS = 6
STEP = 0.55  # share of the way to its target that a sweep moves each source's mean and variance
_TINY = 1e-6  # keeps a zero column finite


class SourceModel(NamedTuple):
    """The law of `s` and `n` in `z = mixing @ s + n`. Parts are the real and, if any, the imaginary one."""

    phase: Array  # (R,): a source is `phase * (part 0 + 1j * part 1)`
    logits: Array  # (R, parts, components)
    means: Array  # (R, parts, components)
    deviations: Array  # (R, parts, components)
    noise: Array  # (J, J) Hermitian: n has covariance `parts * (noise @ noise + NOISE_FLOOR * I)`


class RealModel(NamedTuple):
    """A model on D real sensors and N real sources, or a gradient with respect to one."""

    columns: Array  # (N, D)
    covariance: Array  # (D, D)
    log_weights: Array  # (components, N)
    means: Array  # (components, N)
    variances: Array  # (components, N)

    def power(self) -> Array:
        return jnp.sum(jnp.exp(self.log_weights) * (self.means**2 + self.variances), 0)

    def flatness(self) -> Array:
        """`E[s^2]^2 / E[s^4]`: 1 for two levels, 1/3 for a Gaussian, near 0 for a sparse source."""
        fourth = self.means**4 + 6 * self.means**2 * self.variances + 3 * self.variances**2
        return self.power() ** 2 / (jnp.sum(jnp.exp(self.log_weights) * fourth, 0) + NOISE_FLOOR**2)


def real_model(mixing: Array, model: SourceModel) -> RealModel:
    noise = real_matrix(model.noise)
    laws = jax.nn.log_softmax(model.logits), model.means, model.deviations**2
    return RealModel(
        real_matrix(mixing * model.phase).T,
        add_diagonal(noise @ noise, NOISE_FLOOR),
        *(x.T.reshape(x.shape[-1], -1) for x in laws),
    )


def _solve(model: RealModel, z: Array, mean: Array, variance: Array, probes: Array) -> list[Array]:
    """The rows of `L^-1 [probes, z - A mean]`, where `L L^T = C` is the covariance that the sites imply."""
    a = model.columns.T
    covariance = (a[:, None] * a) @ variance + model.covariance[..., None]
    probes = jnp.broadcast_to(probes[..., None], probes.shape + z.shape[-1:])
    rest = jnp.concatenate([covariance, probes, (z - a @ mean)[:, None]], 1)
    rows = []
    for left in reversed(range(len(z))):
        row = rest[0, 1:] * lax.rsqrt(jnp.maximum(rest[0, 0], NOISE_FLOOR / 2))
        rows.append(row[left:])
        rest = rest[1:, 1:] - row[:left, None] * row
    return rows


class _Tilted(NamedTuple):
    """A source's true law times its cavity: the Gaussian evidence that the sample and other sites leave."""

    centre: Array  # of the cavity
    width: Array  # its variance
    shares: Array  # each component's posterior probability
    d_means: Array  # the derivative of the log-mass in each component's mean
    d_variances: Array  # and in its variance


def _tilt(model: RealModel, mean: Array, variance: Array, alpha: Array, beta: Array) -> _Tilted:
    """`alpha = a^T C^-1 a` and `beta = a^T C^-1 (z - A mean)` for each column `a`."""
    centre, width = mean + beta / alpha, jnp.maximum(1 / alpha - variance, 0)
    sharpness = lax.rsqrt(width + model.variances[..., None] + NOISE_FLOOR / 100)
    distance = (centre - model.means[..., None]) * sharpness
    exponent = model.log_weights[..., None] - distance**2 / 2
    terms = jnp.exp(exponent - lax.stop_gradient(reduce(jnp.maximum, exponent))) * sharpness
    shares = terms / short_sum(terms)
    return _Tilted(
        centre, width, shares, shares * distance * sharpness, shares * (distance**2 - 1) * sharpness**2 / 2
    )


def _sites(model: RealModel, z: Array) -> tuple[Array, ...]:
    """The mean and variance of each site, and the posterior mean, each `(N, samples)`."""
    power = model.power()[:, None] + NOISE_FLOOR
    # Wide sites let every peaked source claim to be silent at once, and the fit then chases that error.
    widest = power * (1.5 + 12 * model.flatness()[:, None] ** 2)

    def sweep(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        mean, variance = state[:2]
        rows = _solve(model, z, mean, variance, model.columns.T)
        alpha = reduce(jnp.add, (row[:-1] ** 2 for row in rows)) + _TINY
        beta = reduce(jnp.add, (row[:-1] * row[-1] for row in rows))
        centre, width, _shares, d_means, d_variances = _tilt(model, mean, variance, alpha, beta)
        # A marginal has mean `centre - width * slope` and variance `width * (1 - width * curvature)`.
        target = short_sum(d_means)
        slope = STEP * target + (1 - STEP) * beta
        curvature = STEP * (target**2 - 2 * short_sum(d_variances)) + (1 - STEP) * alpha
        least = 1 / (width + widest)
        curvature = (curvature + least + jnp.sqrt((curvature - least) ** 2 + least**2)) / 2  # a soft maximum
        variance = jnp.maximum(1 / curvature - width, 0)
        return (centre - slope * (variance + width), variance, centre - width * target), None

    zero = jnp.zeros((len(power), z.shape[-1]), z.dtype)
    start: tuple[Array, ...] = zero, zero + power, zero
    return lax.scan(sweep, start, length=SWEEPS)[0]


def scores(model: RealModel, z: Array) -> RealModel:
    """The gradient of each real sample's log-density, with the samples on a new last axis.

    For the columns and the noise it is the gradient of the Gaussian density that the sites imply, corrected
    to first order for how each source's mean and variance change when its true law replaces its site.
    """
    mean, variance, _ = _sites(model, z)
    rows = _solve(model, z, mean, variance, jnp.eye(len(z), dtype=z.dtype))
    precision = reduce(jnp.add, (row[:-1, None] * row[:-1] for row in rows))
    u = reduce(jnp.add, (row[:-1] * row[-1] for row in rows))  # C^-1 (z - A mean)
    b = jnp.tensordot(model.columns, precision, 1)  # C^-1 a
    alpha, beta = short_sum(model.columns[..., None] * b, 1) + _TINY, model.columns @ u
    tilted = _tilt(model, mean, variance, alpha, beta)
    slope = short_sum(tilted.d_means)
    shift = (beta - slope) / alpha
    du = -short_sum(shift[:, None] * b)
    sources, d_sources = mean + variance * beta, shift + variance * (model.columns @ du)
    widening = (alpha - slope**2 + 2 * short_sum(tilted.d_variances)) / alpha**2 + shift**2
    # An ambiguity widens every source that it involves, but must count once. So a source counts in full only
    # where the sample resolves it, and a peaked one, whose ambiguities are the widest, for less.
    widening *= (alpha * variance) ** 2 * jnp.tanh(3 * model.flatness())[:, None]
    wider = widening[:, None] * b
    relief = short_sum(wider[:, :, None] * b[:, None]) - precision
    d_columns = jnp.tensordot(model.columns, relief, 1) * variance[:, None] - wider
    return RealModel(
        d_columns + (u + du) * sources[:, None] + u * d_sources[:, None],
        (u[:, None] * (u + du) + du[:, None] * u + relief) / 2,
        tilted.shares - jnp.exp(model.log_weights)[..., None],
        tilted.d_means,
        tilted.d_variances,
    )


def posterior_mean(z: Samples, mixing: Columns, model: SourceModel) -> Inexact[Array, "R T"]:
    """The expected sources given each of the whitened samples `z`."""
    real = real_model(mixing, model)
    parts = lax.map(
        jax.checkpoint(lambda z: _sites(real, z)[2]), split(real_rows(z), -(-z.shape[-1] // CHUNK))
    )
    parts = parts.swapaxes(0, 1).reshape(len(real.columns), -1)[:, : z.shape[-1]]
    return model.phase[:, None] * from_real_rows(parts, z)
