"""A source's true law times its cavity: the Gaussian evidence that the sample and the other sources leave.

The integral of that product is its *mass*. Arrays are `(N, samples)`, after any axis of components.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.likelihood.model import NOISE_FLOOR, RealModel
from jaxica._src.numerics.linalg import short_sum

_BLUR = NOISE_FLOOR / 100  # keeps the mass of an exact level finite


class Tilted(NamedTuple):
    """The product has mean `centre - width * slope` and variance `width * (1 - width * curvature)`."""

    slope: Array
    curvature: Array
    shares: Array  # each component's posterior probability
    d_means: Array  # the derivative of the log-mass in each component's mean
    d_variances: Array  # and in its variance


def _shares(exponent: Array, factor: Array) -> Array:
    terms = jnp.exp(exponent - lax.stop_gradient(reduce(jnp.maximum, exponent))) * factor
    return terms / short_sum(terms)


def _levels(model: RealModel, centre: Array, width: Array) -> Tilted:
    sharpness = lax.rsqrt(width + model.variances[..., None] + _BLUR)
    distance = (centre - model.means[..., None]) * sharpness
    shares = _shares(model.log_weights[..., None] - distance**2 / 2, sharpness)
    d_means, d_variances = shares * distance * sharpness, shares * (distance**2 - 1) * sharpness**2 / 2
    slope = short_sum(d_means)
    return Tilted(slope, slope**2 - 2 * short_sum(d_variances), shares, d_means, d_variances)


def _rings(model: RealModel, centre: Array, width: Array) -> Tilted:
    """A ring of radius `r` has Rice's mass `exp(-(|c|^2 + r^2) / 2w) I_0(x) / w`, where `x = r |c| / w`.

    The curvature is the mean over the two parts.
    """
    n = len(centre) // 2
    log_weights, radii, variances = (
        x[:, :n, None] for x in (model.log_weights, model.means, model.variances)
    )
    energy = centre[:n] ** 2 + centre[n:] ** 2
    precision = 1 / (width[:n] + variances + _BLUR)
    x = jnp.sqrt(energy * radii**2 + _BLUR**2) * precision
    spread, bessel = (energy + radii**2) * precision / 2, lax.bessel_i0e(x)
    shares = _shares(log_weights + x - spread, precision * bessel)
    weighted, ratio = shares * precision, lax.bessel_i1e(x) / (x * bessel)
    pull = short_sum(weighted * (1 - ratio * radii**2 * precision))
    d_radii = weighted * radii * (ratio * energy * precision - 1)
    d_variances = weighted * (spread - ratio * x**2 - 1)
    curvature = pull**2 * energy / 2 - short_sum(d_variances)

    def both(x: Array) -> Array:
        return jnp.concatenate([x, x], -2)

    return Tilted(
        both(pull) * centre, both(curvature), both(shares), both(d_radii / 2), both(d_variances / 2)
    )


def tilt(model: RealModel, circular: Array | None, centre: Array, width: Array) -> Tilted:
    """The two parts of a circular source must have one `width`. They share its derivatives equally."""
    centre = centre - model.centres[:, None]
    levels = _levels(model, centre, width)
    if circular is None:
        return levels

    def with_rings() -> Tilted:
        return select(circular[:, None], _rings(model, centre, width), levels)

    return lax.cond(circular.any(), with_rings, lambda: levels)
