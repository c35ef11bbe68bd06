"""Coordinates in which fourth powers are safe to add up, whatever the offset, units and conditioning."""

from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.platforms import by_platform
from jaxica._src.execution.reductions import few_rows, pair_products, row_sums
from jaxica._src.execution.samples import cached_length, every, sum_over_samples
from jaxica._src.numerics.linalg import (
    from_real_products,
    from_real_rows,
    nonzero,
    real_matrix,
    real_rows,
    safe_sqrt,
    take,
    transformed,
)
from jaxica._src.numerics.precision import as_float, epsilon, float_type
from jaxica._src.solvers.eigenspace import eigenspace, spectrum
from jaxica._src.solvers.implicit import with_derivatives
from jaxica._src.statistics.hermitian import positions
from jaxica._src.types import Flag, Mask, Samples, Scalar, Square

_WEAKEST = 1e-9  # variance, relative to the sensors', below which a direction is rounding at any precision
_STEPS = 1, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, 2**-7, 2**-15  # decimals, and sound of 8 and 16 bits
_PROBES = 64  # samples that are tried against them, and that give a rough mean


class Frame(NamedTuple):
    """`z = forward @ (y - origin)` is roughly white, strongest axis first, and `backward` undoes it."""

    origin: Inexact[Array, " J"]
    forward: Inexact[Array, "axes J"]
    backward: Inexact[Array, "J axes"]
    rounding: Float[Array, " J"]
    """The standard deviation that rounding alone gives each sensor."""


class Survey(NamedTuple):
    frame: Frame
    n_samples: Scalar
    """Those in use."""
    finite: Flag
    """If they are not, the frame is zero."""


def centred(y: Samples, origin: Array, used: Mask) -> Array:
    y = as_float(y)
    x = real_rows(y) - real_rows(origin)[:, None]  # XLA does not vectorize complex loops
    return from_real_rows(x if used is None else jnp.where(used, x, 0), y)


def count_of(y: Samples, mask: Mask) -> Array:
    dtype = jnp.finfo(float_type(y.dtype)).dtype  # which XLA adds up faster than integers
    return jnp.asarray(y.shape[-1], dtype) if mask is None else mask.astype(dtype).sum()


def _centred_rows(y: Samples, origin: Array, used: Mask) -> list[Array]:
    """The `real_rows` of `centred`, apart, so that an accelerator fuses them with whatever follows."""
    parts = (jnp.real, jnp.imag)[: 1 + jnp.iscomplexobj(y)]
    rows = [part(as_float(y[k])) - part(origin[k]) for part in parts for k in range(len(y))]
    return rows if used is None else [jnp.where(used, row, 0) for row in rows]


def rows_in_frame(found: Survey, y: Samples, used: Mask) -> list[Array]:
    """The same for `in_frame`."""
    used = found.finite if used is None else used & found.finite

    def rows(frame: Frame, y: Samples, used: Mask) -> list[Array]:
        x = _centred_rows(y, frame.origin, used)
        return [reduce(jnp.add, map(jnp.multiply, weights, x)) for weights in real_matrix(frame.forward)]

    if jnp.iscomplexobj(y):
        return rows(found.frame, y, used)
    # XLA would write out real samples that were masked first, which only derivatives need.
    values = [jnp.where(used, row, 0) for row in rows(*lax.stop_gradient((found.frame, y)), None)]
    return with_derivatives(rows, values, found.frame, y, used)


def _probes(y: Samples, mask: Mask) -> tuple[Samples, Array]:
    """A few samples from all along the recording, and which are in use. One is, if any sample is."""
    used, spread = every(y, mask), np.linspace(0, y.shape[-1] - 1, _PROBES).astype(np.int32)
    first = jnp.int32(0)
    if mask is not None:
        first = lax.cond(used[spread].any(), lambda: first, lambda: jnp.argmax(used).astype(jnp.int32))
    index = jnp.append(first, spread[1:])
    return lax.stop_gradient(take(y, np.s_[:], index)), take(used, index)


def mean_of(y: Samples, mask: Mask) -> Array:
    """Offsets from a sample keep the digits of the mean, and give a constant sensor no variance."""
    first = lax.stop_gradient(as_float(y[:, 0 if mask is None else jnp.argmax(mask)]))
    first = first if mask is None else jnp.where(mask.any(), first, 0)
    offset = sum_over_samples(
        lambda o, x, used: real_rows(centred(x, o, used)).sum(1), first, y, mask, cached_length(len(y))
    )
    return first + from_real_rows(offset / nonzero(count_of(y, mask)), first)


def _low_sums(origin: Array, y: Samples, mask: Mask) -> tuple[Array, Array]:
    """The sums of x and of `x x^T`, for the `real_rows` x of the samples less the `origin`."""

    n = len(real_rows(origin))

    def sums(origin: Array, y: Samples, used: Mask) -> Array:
        x = real_rows(centred(y, origin, used))
        # As a matrix, the product may take the layout of `eigh`, which XLA's fast kernels refuse.
        return jnp.concatenate([x.sum(1), take(x @ x.T, *np.triu_indices(n))])

    def fused(origin: Array, y: Samples, used: Mask) -> Array:
        return row_sums(lambda x: [*x, *pair_products(x)], _centred_rows(y, origin, used))

    chunked = partial(sum_over_samples, sums, length=cached_length(len(y)))
    totals = by_platform(chunked, fused if few_rows(y) else chunked, origin, y, mask)
    return totals[:n], take(totals, n + positions(n))


def _grid(y: Samples, mask: Mask) -> Array:
    """For each sensor, the coarsest of `_STEPS` that these samples are all multiples of, or zero."""
    x = jnp.where(every(y, mask), as_float(y).real, 0)
    steps = jnp.asarray(_STEPS, x.dtype)[:, None]
    multiples = x / steps[..., None]
    whole = (jnp.abs(multiples - jnp.round(multiples)) <= 4 * epsilon(x) * jnp.abs(multiples)).all(-1)
    return jnp.where(whole & ((x != 0).sum(1) >= _PROBES // 8), steps, 0).max(0)


def _rounding(y: Samples, mask: Mask, mean: Array, covariance: Square) -> Array:
    variance = covariance.diagonal().real
    size = jnp.hypot(jnp.abs(mean), jnp.sqrt(variance))
    stored: Array | float = 0.4 * 2 ** (jnp.iscomplexobj(y) / 2)  # each part is off by 0.29 of a step
    if jnp.issubdtype(y.dtype, jnp.inexact):
        stored = jnp.maximum(stored * _grid(y, mask), float(jnp.finfo(y.dtype).eps) * size)
    noise = jnp.minimum(stored + 2 * epsilon(mean) * size, 0.03 * jnp.sqrt(variance))
    return jnp.maximum(noise, _WEAKEST**0.5 * jnp.sqrt(variance))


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


def survey(y: Samples, mask: Mask, n_axes: int) -> Survey:
    count, probes = count_of(y, mask), _probes(y, mask)
    rough = mean_of(*probes)
    sums = _low_sums(rough, lax.stop_gradient(y), mask)
    finite = jnp.isfinite(sums[1]).all()
    sums = with_derivatives(_low_sums, sums, rough, y, every(y, mask) & finite)  # which a NaN must not reach
    offset, products = (jnp.where(finite, x, 0) / nonzero(count) for x in sums)
    mean = rough + from_real_rows(offset, rough)
    covariance = from_real_products(products - offset[:, None] * offset, y)[0]
    mean = jnp.where(finite, mean, 0)
    rounding = _rounding(*probes, *lax.stop_gradient((mean, covariance)))
    return Survey(principal_frame(mean, covariance, rounding, n_axes), count, finite)


def in_frame(frame: Frame, finite: Flag, y: Samples, used: Mask) -> Array:
    return transformed(frame.forward, centred(y, frame.origin, finite if used is None else used & finite))
