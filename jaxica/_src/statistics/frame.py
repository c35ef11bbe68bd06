"""Coordinates in which fourth powers are safe to add up, whatever the offset, units and conditioning."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Inexact

from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.numerics.linalg import from_real_rows, nonzero, real_matrix, real_rows, safe_sqrt
from jaxica._src.numerics.precision import as_float, epsilon, float_type
from jaxica._src.solvers.eigenspace import eigenspace, spectrum
from jaxica._src.types import Flag, Mask, Samples, Scalar, Square

_WEAKEST = 1e-9  # variance, relative to the sensors', below which a direction is rounding at any precision


class Frame(NamedTuple):
    """`z = forward @ (y - origin)` is roughly white, strongest axis first, and `backward` undoes it."""

    origin: Inexact[Array, " J"]
    forward: Inexact[Array, "axes J"]
    backward: Inexact[Array, "J axes"]
    rounding: Float[Array, " J"]
    """The standard deviation that rounding alone gives each sensor."""


def centred(y: Samples, origin: Array, used: Mask) -> Array:
    x = as_float(y) - origin[:, None]
    return x if used is None else jnp.where(used, x, 0)


def second_moments(x: Array) -> tuple[Array, Array]:
    """`x x^H` and `x x^T`."""
    if not jnp.iscomplexobj(x):
        return (x @ x.T,) * 2
    parts, n = real_rows(x), len(x)
    real = parts @ parts.T  # several times faster than complex products
    rr, ri, ir, ii = real[:n, :n], real[:n, n:], real[n:, :n], real[n:, n:]
    return lax.complex(rr + ii, ir - ri), lax.complex(rr - ii, ir + ri)


def count_of(y: Samples, mask: Mask) -> Array:
    return jnp.asarray(y.shape[-1] if mask is None else mask.sum(), jnp.finfo(float_type(y.dtype)).dtype)


def mean_of(y: Samples, mask: Mask, count: Scalar) -> Array:
    # Summing offsets from a sample keeps the digits of the mean, and gives a constant sensor no variance.
    first = lax.stop_gradient(as_float(y[:, 0 if mask is None else jnp.argmax(mask)]))
    first = jnp.where(count > 0, first, 0)
    offset = sum_over_samples(
        lambda o, x, used: real_rows(centred(x, o, used)).sum(1), first, y, mask, cached_length(len(y))
    )
    return first + from_real_rows(offset / nonzero(count), first)


def _rounding(dtype: DTypeLike, mean: Array, covariance: Square) -> Array:
    variance = covariance.diagonal().real
    size = jnp.hypot(jnp.abs(mean), jnp.sqrt(variance))
    stored = float(jnp.finfo(dtype).eps) * size if jnp.issubdtype(dtype, jnp.inexact) else 0.4
    noise = jnp.minimum(stored + 2 * epsilon(mean) * size, 0.03 * jnp.sqrt(variance))
    return lax.stop_gradient(jnp.maximum(noise, _WEAKEST**0.5 * jnp.sqrt(variance)))


def principal_frame(mean: Array, covariance: Square, rounding: Array, n_axes: int) -> Frame:
    """The `n_axes` principal axes of the correlation matrix, so that the sensors' units do not matter."""
    if n_axes == len(mean):  # every full frame leads to the same answer, so this one needs no derivative
        covariance = lax.stop_gradient(covariance)
    variance = covariance.diagonal().real
    unit = lax.stop_gradient(nonzero(safe_sqrt(variance)))
    covariance = covariance * (1 / unit[:, None]) * (1 / unit)
    deviation = nonzero(safe_sqrt(covariance.diagonal().real))
    correlation = covariance / deviation[:, None] / deviation
    values, vectors = spectrum(-correlation)
    axes = eigenspace(-correlation, values, vectors, n_axes)
    length = jnp.sqrt(jnp.maximum(-values[:n_axes], len(mean) * epsilon(mean)))
    alive = (variance > 0)[:, None]
    forward = jnp.where(alive, axes.conj() / length / deviation[:, None] * (1 / unit[:, None]), 0).T
    return Frame(
        mean, forward, jnp.where(alive, axes * length * deviation[:, None] * unit[:, None], 0), rounding
    )


def survey(y: Samples, mask: Mask, n_axes: int) -> tuple[Frame, Scalar, Flag]:
    """The frame, the number of samples in use, and whether they are finite. If not, the frame is zero."""
    count = count_of(y, mask)
    mean = mean_of(y, mask, count)
    finite = jnp.isfinite(mean).all()

    def products(origin: tuple[Array, Array], x: Array, used: Mask) -> Array:
        return second_moments(centred(x, origin[0], origin[1] if used is None else used & origin[1]))[0]

    covariance = sum_over_samples(products, (mean, finite), y, mask, cached_length(len(y))) / nonzero(count)
    finite &= jnp.isfinite(covariance).all()
    mean, covariance = jnp.where(finite, mean, 0), jnp.where(finite, covariance, 0)
    return principal_frame(mean, covariance, _rounding(y.dtype, mean, covariance), n_axes), count, finite


def in_frame(frame: Frame, finite: Flag, y: Samples, used: Mask) -> Array:
    x = centred(y, frame.origin, finite if used is None else used & finite)
    # Real products are faster, and leave the parts apart for those that follow.
    return from_real_rows(real_matrix(frame.forward) @ real_rows(x), x)
