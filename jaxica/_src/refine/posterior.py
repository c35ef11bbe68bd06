"""The sources given the samples, by expectation propagation (EP).

Each real source is a mixture of a few Gaussians. A complex source is two of them, turned by a phase, so a
complex mixture is a real one of twice the size. The exact posterior has exponentially many terms. EP stands a
Gaussian, its *site*, in for each source at each sample, and tunes it against the source's true law. A fixed
number of sweeps from a fixed start keeps every result a smooth function of the sample and of the model.

Samples lie on the last axis, and all the algebra of one sample is elementwise along it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

CHUNK = 256  # samples in flight
NOISE_FLOOR = 1e-3  # of the whitened variance: bounds the likelihood, and the conditioning in float32
SWEEPS = 6
SOFT = 1.0
STEP = 0.6  # share of the way to its target moments that a sweep moves each source
W0 = 1.5
WIDEST = 12.0  # a site's largest variance, in units of its source's


class SourceModel(NamedTuple):
    """The law of `s` and `n` in `z = mixing @ s + n`. Parts are the real and, if any, the imaginary one."""

    phase: Array  # (R,): each source is `phase * (part 0 + 1j * part 1)`
    logits: Array  # (R, parts, components)
    means: Array  # (R, parts, components)
    deviations: Array  # (R, parts, components)
    noise: Array  # (J, J) Hermitian: each part of n has covariance `noise @ noise + NOISE_FLOOR`


class RealModel(NamedTuple):
    """A model on D real sensors and N real sources, or a gradient with respect to one."""

    mixing: Array  # (D, N)
    covariance: Array  # (D, D)
    log_weights: Array  # (components, N)
    means: Array  # (components, N)
    variances: Array  # (components, N)


def real_rows(x: Array) -> Array:
    return jnp.concatenate([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def real_matrix(a: Array) -> Array:
    return real_rows(jnp.concatenate([a, 1j * a], 1)) if jnp.iscomplexobj(a) else a


def real_model(mixing: Array, model: SourceModel) -> RealModel:
    root = real_matrix(model.noise)
    laws = jax.nn.log_softmax(model.logits), model.means, model.deviations**2
    return RealModel(
        real_matrix(mixing * model.phase),
        root @ root + NOISE_FLOOR * jnp.eye(len(root), dtype=root.dtype),
        *(x.T.reshape(x.shape[-1], -1) for x in laws),
    )


def chunks(x: Array) -> Array:
    """`(..., T)` as `(count, ..., at most CHUNK)`, padded with zeros."""
    count = max(-(-x.shape[-1] // CHUNK), 1)
    size = min(CHUNK, -(-x.shape[-1] // (16 * count)) * 16)
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count * size - x.shape[-1])])
    return jnp.moveaxis(x.reshape(*x.shape[:-1], count, size), -2, 0)


def _total(x: Array) -> Array:
    """The sum over a short first axis, written out so that it fuses with what is around it."""
    return sum(x[1:], x[0])


def _decorrelate(
    model: RealModel, z: Array, mean: Array, variance: Array, probes: Array
) -> tuple[list, list]:
    """The rows of `L^-1 [probes, z - A mean]` and of `1 / diag(L)`, where `L L^T = A variance A^T + noise`."""
    a, size = model.mixing, len(z)
    covariance = (a[:, None] * a) @ variance + model.covariance[..., None]
    probes = jnp.broadcast_to(probes[..., None], probes.shape + z.shape[-1:])
    rest = jnp.concatenate([covariance, probes, (z - a @ mean)[:, None]], 1)
    rows, scales = [], []
    for left in reversed(range(size)):
        scales.append(lax.rsqrt(jnp.maximum(rest[0, 0], NOISE_FLOOR / 2)))
        row = rest[0, 1:] * scales[-1]
        rows.append(row[left:])
        rest = rest[1:, 1:] - row[:left, None] * row
    return rows, scales


class _Tilted(NamedTuple):
    """A source's true law times its cavity: the Gaussian evidence that the sample and other sites leave."""

    centre: Array  # of the cavity
    width: Array  # its variance
    log_mass: Array
    shares: Array  # each component's posterior probability
    d_means: Array  # the derivatives of `log_mass` in each component's mean
    d_variances: Array  # and in its variance


def _tilt(model: RealModel, mean: Array, variance: Array, alpha: Array, beta: Array) -> _Tilted:
    """`alpha = a^T C^-1 a` and `beta = a^T C^-1 (z - A mean)`, with C the covariance given the sites."""
    centre, width = mean + beta / alpha, jnp.maximum(1 / alpha - variance, NOISE_FLOOR / 4)
    root = lax.rsqrt(width + model.variances[..., None])
    distance = (centre - model.means[..., None]) * root
    exponent = model.log_weights[..., None] - distance**2 / 2
    top = lax.stop_gradient(functools.reduce(jnp.maximum, exponent))
    terms = jnp.exp(exponent - top) * root
    mass = _total(terms)
    shares = terms / mass
    return _Tilted(
        centre,
        width,
        top + jnp.log(mass),
        shares,
        shares * distance * root,
        shares * (distance**2 - 1) * root**2 / 2,
    )


def _sites(model: RealModel, z: Array) -> tuple[Array, Array, Array]:
    """The mean and variance of each site, and the posterior mean, each `(N, samples)`."""
    weights = jnp.exp(model.log_weights)
    power = _total(weights * (model.means**2 + model.variances))[:, None] + NOISE_FLOOR
    fourth = _total(
        weights * (model.means**4 + 6 * model.means**2 * model.variances + 3 * model.variances**2)
    )
    widest = power * (W0 + WIDEST * (power**2 / (fourth[:, None] + NOISE_FLOOR * power)) ** 2)

    def sweep(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        mean, variance, _unused = state
        rows = _decorrelate(model, z, mean, variance, model.mixing)[0]
        alpha = sum(row[:-1] ** 2 for row in rows) + 1e-6
        beta = sum(row[:-1] * row[-1] for row in rows)
        tilted = _tilt(model, mean, variance, alpha, beta)
        slope, width = _total(tilted.d_means), tilted.width
        target = tilted.centre - width * slope
        # The marginal is `centre - width * slope` with variance `width * (1 - width * curvature)`.
        curvature = slope**2 - 2 * _total(tilted.d_variances)
        slope = STEP * slope + (1 - STEP) * beta
        curvature = STEP * curvature + (1 - STEP) * alpha
        least = 1 / (width + widest)
        excess = curvature - least
        curvature = least + (excess + jnp.sqrt(excess**2 + SOFT * least**2)) / 2
        variance = jnp.maximum(1 / curvature - width, 0)
        return (tilted.centre - slope * (variance + width), variance, target), None

    zero = jnp.zeros((len(power), z.shape[-1]), z.dtype)
    return lax.scan(sweep, (zero, zero + power, zero), length=SWEEPS)[0]


def log_density(model: RealModel, z: Array) -> tuple[Array, RealModel]:
    """EP's log-density of each real sample, up to a constant, and its gradient at fixed sites.

    The density is the Gaussian one that the sites give, times one factor for each source that puts its true
    law back in place of its site.
    """
    mean, variance, _ = _sites(model, z)
    a = model.mixing[..., None]
    rows, scales = _decorrelate(model, z, mean, variance, jnp.eye(len(z), dtype=z.dtype))
    precision = sum(row[:-1, None] * row[:-1] for row in rows)
    u = sum(row[:-1] * row[-1] for row in rows)
    b = model.mixing.T @ precision
    alpha, beta = _total(a * b) + 1e-6, model.mixing.T @ u
    tilted = _tilt(model, mean, variance, alpha, beta)
    value = sum(jnp.log(scale) - row[-1] ** 2 / 2 for row, scale in zip(rows, scales, strict=True))
    value += _total(tilted.log_mass + (beta**2 / alpha - jnp.log(alpha)) / 2)

    slope = _total(tilted.d_means)
    d_beta = (beta - slope) / alpha
    d_alpha = (slope * beta - _total(tilted.d_variances) - (alpha + beta**2) / 2) / alpha**2
    columns = b.swapaxes(0, 1)
    shift = _total(d_beta[:, None] * columns)
    d_covariance = (u[:, None] * (u - shift) - shift[:, None] * u - precision) / 2
    d_covariance -= _total((d_alpha[:, None] * columns)[:, :, None] * columns[:, None])
    pulled = model.mixing.T @ d_covariance
    d_mixing = (u - shift)[:, None] * mean + 2 * pulled * variance
    d_mixing += u[:, None] * d_beta + 2 * b * d_alpha
    weights = jnp.exp(model.log_weights)[..., None]
    return value, RealModel(
        d_mixing, d_covariance, tilted.shares - weights, tilted.d_means, tilted.d_variances
    )


def posterior_mean(z: Array, mixing: Array, model: SourceModel) -> Array:
    """`(R, T)`: the expected sources given each of the whitened samples `z` `(J, T)`."""
    real = real_model(mixing, model)
    parts = lax.map(jax.checkpoint(lambda z: _sites(real, z)[2]), chunks(real_rows(z)))
    parts = jnp.concatenate([parts], 0).swapaxes(0, 1).reshape(parts.shape[1], -1)[:, : z.shape[-1]]
    return model.phase[:, None] * (lax.complex(*jnp.split(parts, 2)) if jnp.iscomplexobj(z) else parts)
