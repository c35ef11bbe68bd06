"""Moments of one recording in a form that can be pooled: the kernels behind `Moments`.

With `x = (1, z)`, the mean of `outer(x) outer(x)^T` holds every order up to the fourth, and a change of
origin or axes is a linear map of `x`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.batching.samples import sum_over_samples
from jaxica._src.linalg import nonzero
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Central, Measured
from jaxica._src.statistics.frame import Frame, in_frame, principal_frame, survey
from jaxica._src.statistics.products import fourth_matrix, fourth_sums


class Summary(NamedTuple):
    frame: Frame
    products: Array
    n_samples: Array
    finite: Array


def _sums(parameters: tuple[Frame, Array], y: Array, used: Array | None) -> Array:
    z = in_frame(*parameters, y, used)
    one = jnp.ones_like(z[0]) if used is None else used.astype(z.dtype)
    return fourth_sums(jnp.concatenate([one[None], z]))


def _measure(frame: Frame, finite: Array, y: Array, mask: Array | None, count: Array) -> Summary:
    n, complex = len(frame.forward) + 1, jnp.iscomplexobj(y)
    sums = sum_over_samples(_sums, (frame, finite), y, mask, hermitian.dimension(n, complex))
    return Summary(frame, fourth_matrix(sums, n, complex) / nonzero(count), count, finite)


def summarize(y: Array, mask: Array | None) -> Summary:
    frame, count, finite = survey(lax.stop_gradient(y), mask, len(y))
    return _measure(frame, finite, y, mask, count)


def _affine(shift: Array, matrix: Array) -> Array:
    top = jnp.eye(1, matrix.shape[1] + 1, dtype=matrix.dtype)
    return jnp.concatenate([top, jnp.concatenate([shift[:, None], matrix], axis=1)])


def _low_orders(summary: Summary) -> tuple[Array, Array]:
    """The mean and the covariance in the frame."""
    second = hermitian.unpack(summary.products[0], jnp.iscomplexobj(summary.frame.origin))
    mean = second[1:, 0]
    return mean, second[1:, 1:] - mean[:, None] * mean.conj()


def _sensor_orders(summary: Summary) -> tuple[Array, Array]:
    (mean, covariance), backward = _low_orders(summary), summary.frame.backward
    return summary.frame.origin + backward @ mean, backward @ covariance @ backward.conj().T


def _reframed(summary: Summary, frame: Frame) -> Array:
    change = _affine(
        frame.forward @ (summary.frame.origin - frame.origin), frame.forward @ summary.frame.backward
    )
    return hermitian.transform(summary.products, change)


def pool(parts: Summary) -> Summary:
    """The summary of all the samples behind `parts`, which are stacked along the first axis."""
    count = parts.n_samples.sum()
    share = parts.n_samples / nonzero(count)
    means, covariances = jax.vmap(_sensor_orders)(lax.stop_gradient(parts))
    weight, anchor = share.astype(means.dtype), means[jnp.argmax(share)]
    mean = anchor + weight @ (means - anchor)
    between = (means - mean)[:, :, None] * (means - mean).conj()[:, None]
    covariance = jnp.tensordot(weight, covariances + between, 1)
    finite = parts.finite.all() & jnp.isfinite(covariance).all()
    frame = principal_frame(mean, jnp.where(finite, covariance, 0), parts.frame.rounding.max(0), len(mean))

    def add(total: Array, part: tuple[Summary, Array]) -> tuple[Array, None]:
        return total + jnp.where(part[1] > 0, part[1] * _reframed(part[0], frame), 0), None

    return Summary(frame, lax.scan(add, jnp.zeros_like(parts.products[0]), (parts, share))[0], count, finite)


def centralize(n_axes: int, summary: Summary) -> Measured:
    frame, complex = summary.frame, jnp.iscomplexobj(summary.frame.origin)
    if n_axes < len(frame.forward):
        frame = principal_frame(*_sensor_orders(summary), frame.rounding, n_axes)
        summary = summary._replace(frame=frame, products=_reframed(summary, frame))
    mean, covariance = _low_orders(summary)
    centre = _affine(-mean, jnp.eye(n_axes, dtype=mean.dtype))[1:]
    fourth = hermitian.transform(summary.products, centre)
    pseudo = covariance
    if complex:
        column = hermitian.unpack(summary.products, True)[1:, 0]  # the means of z_i outer(x)
        pseudo = (hermitian.unpack(column.real.T, True) + 1j * hermitian.unpack(column.imag.T, True))[1:, 0]
        pseudo = pseudo - mean[:, None] * mean
    frame = frame._replace(origin=frame.origin + frame.backward @ mean)
    return Measured(frame, Central(covariance, pseudo, fourth), summary.n_samples, summary.finite)


def jackknife(y: Array, mask: Array | None, n_blocks: int) -> tuple[Summary, Summary]:
    """The summary of `y`, and a stack of summaries that each leave out one contiguous block of it."""
    frame, count, finite = survey(y, mask, len(y))
    n_samples = y.shape[-1]
    order = jnp.arange(n_samples) if mask is None else jnp.flatnonzero(mask, size=n_samples)
    total = n_samples if mask is None else mask.sum()

    def edge(b: Array) -> Array:
        return b * (total // n_blocks) + jnp.minimum(b, total % n_blocks)

    def block(b: Array) -> Summary:
        index = edge(b) + jnp.arange(-(-n_samples // n_blocks))
        used = index < edge(b + 1)
        return _measure(frame, finite, y[:, order[index]], used, used.sum().astype(count.dtype))

    blocks = lax.map(block, jnp.arange(n_blocks))
    sums, rest = blocks.products * blocks.n_samples[:, None, None], count - blocks.n_samples
    others = blocks._replace(products=(sums.sum(0) - sums) / nonzero(rest)[:, None, None], n_samples=rest)
    return Summary(frame, sums.sum(0) / nonzero(count), count, finite), others
