"""Moments in a form that can be pooled: the kernels behind `Moments`.

With `x = (1, z)`, the mean of `outer(x) outer(x)^T` holds every order up to the fourth, and a change of
origin or axes is a linear map of `x`. Here that matrix is called the `products`.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxica._src.numerics.linalg import nonzero
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import Frame, principal_frame, survey
from jaxica._src.statistics.products import mean_products
from jaxica._src.types import Flag, Mask, Quartic, Samples, Scalar, Square


def _affine(shift: Array, matrix: Array) -> Array:
    top = jnp.eye(1, matrix.shape[1] + 1, dtype=matrix.dtype)
    return jnp.concatenate([top, jnp.concatenate([shift[:, None], matrix], axis=1)])


def _low_orders(frame: Frame, products: Quartic) -> tuple[Array, Square]:
    """The mean and the covariance in the frame."""
    second = hermitian.unpack(products[0], jnp.iscomplexobj(frame.origin))
    mean = second[1:, 0]
    return mean, second[1:, 1:] - mean[:, None] * mean.conj()


def _sensor_orders(frame: Frame, products: Quartic) -> tuple[Array, Square]:
    mean, covariance = _low_orders(frame, products)
    return frame.origin + frame.backward @ mean, frame.backward @ covariance @ frame.backward.conj().T


def _reframed(old: Frame, products: Quartic, new: Frame) -> Quartic:
    change = _affine(new.forward @ (old.origin - new.origin), new.forward @ old.backward)
    return hermitian.transform(products, change)


def pool(
    frames: Frame, products: Float[Array, "K N N"], counts: Float[Array, " K"]
) -> tuple[Frame, Quartic, Flag]:
    """The frame and the products of all the parts together, and whether they are finite."""
    share = counts / nonzero(counts.sum())
    means, covariances = jax.vmap(_sensor_orders)(*lax.stop_gradient((frames, products)))
    anchor = means[jnp.argmax(share)]
    mean = anchor + share @ (means - anchor)
    between = (means - mean)[:, :, None] * (means - mean).conj()[:, None]
    covariance = jnp.tensordot(share, covariances + between, 1)
    finite = jnp.isfinite(covariance).all()
    frame = principal_frame(mean, jnp.where(finite, covariance, 0), frames.rounding.max(0), len(mean))

    def add(total: Quartic, part: tuple[Frame, Quartic, Scalar]) -> tuple[Quartic, None]:
        old, products, share = part
        return total + jnp.where(share > 0, share * _reframed(old, products, frame), 0), None

    return frame, lax.scan(add, jnp.zeros_like(products[0]), (frames, products, share))[0], finite


def centralize(frame: Frame, products: Quartic, count: Scalar, finite: Flag, n_axes: int) -> Statistics:
    """The moments about the mean, in the `n_axes` principal axes."""
    if n_axes < len(frame.forward):
        principal = principal_frame(*_sensor_orders(frame, products), frame.rounding, n_axes)
        frame, products = principal, _reframed(frame, products, principal)
    mean, covariance = _low_orders(frame, products)
    fourth = hermitian.transform(products, _affine(-mean, jnp.eye(n_axes, dtype=mean.dtype))[1:])
    pseudo = covariance
    if jnp.iscomplexobj(mean):
        column = hermitian.unpack(products, True)[1:, 0]  # the means of z_i outer(x)
        pseudo = (hermitian.unpack(column.real.T, True) + 1j * hermitian.unpack(column.imag.T, True))[1:, 0]
        pseudo = pseudo - mean[:, None] * mean
    frame = frame._replace(origin=frame.origin + frame.backward @ mean)
    return Statistics(frame, covariance, pseudo, fourth, count, finite)


def jackknife(y: Samples, mask: Mask, n_blocks: int, n_axes: int) -> tuple[Statistics, Statistics]:
    """The statistics of `y`, and a stack of those that each leave out one contiguous block of it."""
    frame, count, finite = survey(y, mask, len(y))
    n_samples = y.shape[-1]
    order = jnp.arange(n_samples) if mask is None else jnp.flatnonzero(mask, size=n_samples)
    total = n_samples if mask is None else mask.sum()

    def edge(b: Array) -> Array:
        return b * (total // n_blocks) + jnp.minimum(b, total % n_blocks)

    def block(b: Array) -> tuple[Quartic, Scalar]:
        index = edge(b) + jnp.arange(-(-n_samples // n_blocks))
        used = index < edge(b + 1)
        return mean_products(frame, finite, y[:, order[index]], used, count, affine=True)[2], used.sum()

    def without(products: Quartic, n_left: Scalar) -> Statistics:
        rest = count - n_left
        return centralize(frame, (parts.sum(0) - products) * count / nonzero(rest), rest, finite, n_axes)

    parts, sizes = lax.map(block, jnp.arange(n_blocks))
    return without(0 * parts[0], 0 * count), lax.map(lambda part: without(*part), (parts, sizes))
