"""Moments in a form that can be pooled: the kernels behind `Moments`.

With `x = (1, z)`, the mean of `outer(x) outer(x)^T` holds every order up to the fourth, and a change of
origin or axes is a linear map of `x`. Here that matrix is called the `products`. It is kept as
what each contiguous block of the samples adds to it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.linalg import nonzero
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics, from_blocks
from jaxica._src.statistics.frame import Frame, Survey, principal_frame
from jaxica._src.statistics.products import Products, mean_products
from jaxica._src.types import Count, Mask, Quartic, Samples, Scalar, Square

type Blocked = Float[Array, "K N N"]


class Pooled(NamedTuple):
    frame: Frame
    products: Float[Array, "... K N N"]
    counts: Float[Array, "... K"]
    finite: Bool[Array, "..."]


def pooled(found: Survey, y: Samples, mask: Mask) -> Pooled:
    found = lax.stop_gradient(found)
    parts = mean_products(found, y, mask, affine=True)
    counts = jnp.round(lax.stop_gradient(parts.share) * found.n_samples)
    return Pooled(found.frame, parts.fourth, counts, found.finite)


def _affine(shift: Array, matrix: Array) -> Array:
    top = jnp.eye(1, matrix.shape[1] + 1, dtype=matrix.dtype)
    return jnp.concatenate([top, jnp.concatenate([shift[:, None], matrix], axis=1)])


def _low_orders(frame: Frame, products: Quartic) -> tuple[Array, Square]:
    """The mean and the covariance in the frame."""
    second = hermitian.unpack(products[0], jnp.iscomplexobj(frame.origin))
    mean = second[1:, 0]
    return mean, second[1:, 1:] - mean[:, None] * mean.conj()


def sensor_orders(frame: Frame, products: Quartic) -> tuple[Array, Square]:
    mean, covariance = _low_orders(frame, products)
    return frame.origin + frame.backward @ mean, frame.backward @ covariance @ frame.backward.conj().T


def _change(old: Frame, new: Frame) -> Array:
    return _affine(new.forward @ (old.origin - new.origin), new.forward @ old.backward)


def energies(moments: Pooled, frame: Frame) -> Float[Array, " K"]:
    """Each block's sum of `|z|^4`, for z in that `frame`."""
    change = _change(moments.frame, frame)[1:]
    trace = hermitian.pack(change.conj().T @ change)
    return moments.counts.sum() * (moments.products @ trace @ trace)


def pool(parts: Pooled, lengths: Float[Array, "parts K"]) -> Pooled:
    """All the `parts`, one after another. Their blocks have these `lengths` in time."""
    frames, products, counts, _ = parts
    share = counts.sum(1) / nonzero(counts.sum())
    means, covariances = jax.vmap(sensor_orders)(*lax.stop_gradient((frames, products.sum(1))))
    anchor = means[jnp.argmax(share)]
    mean = anchor + share @ (means - anchor)
    between = (means - mean)[:, :, None] * (means - mean).conj()[:, None]
    covariance = jnp.tensordot(share, covariances + between, 1)
    finite = jnp.isfinite(covariance).all()
    frame = principal_frame(mean, jnp.where(finite, covariance, 0), frames.rounding.max(0), len(mean))

    # Each block goes whole to the new one that holds its middle.
    middles = (lengths.cumsum().reshape(counts.shape) - lengths / 2) / nonzero(lengths.sum())
    homes = jnp.minimum((N_BLOCKS * middles).astype(int), N_BLOCKS - 1)
    homes = jax.nn.one_hot(homes, N_BLOCKS, dtype=counts.dtype)

    def add(total: Blocked, part: tuple[Frame, Blocked, Array, Scalar]) -> tuple[Blocked, None]:
        old, products, homes, share = part
        moved = hermitian.transform(jnp.tensordot(homes.T, products, 1), _change(old, frame))
        return total + jnp.where(share > 0, share * moved, 0), None

    total = lax.scan(add, jnp.zeros_like(products[0]), (frames, products, homes, share))[0]
    return Pooled(frame, total, (counts[..., None] * homes).sum((0, 1)), finite & parts.finite.all())


def centralize(moments: Pooled, n_axes: int, n_outliers: Count | int = 0) -> Statistics:
    """The moments about the mean, in the `n_axes` principal axes."""
    (frame, products, counts, finite), complex = moments, jnp.iscomplexobj(moments.frame.origin)
    mean, covariance = sensor_orders(frame, products.sum(0))
    new = frame if n_axes == len(frame.forward) else principal_frame(mean, covariance, frame.rounding, n_axes)
    turn = jnp.eye(n_axes, dtype=mean.dtype) if new is frame else new.forward @ frame.backward
    products = hermitian.transform(products, _affine(-turn @ _low_orders(frame, products.sum(0))[0], turn))
    rows, columns = np.indices((n_axes + 1,) * 2).reshape(2, -1) if complex else np.triu_indices(n_axes + 1)
    own = np.flatnonzero(rows * columns)  # the coordinates of `outer(z)` among those of `outer(x)`

    def part(products: Quartic) -> Products:
        second = hermitian.unpack(products[0], complex)
        covariance = pseudo = second[1:, 1:]
        if complex:
            column = hermitian.unpack(products, True)[1:, 0]  # the means of z_i outer(x)
            pseudo = (hermitian.unpack(column.real.T, True) + 1j * hermitian.unpack(column.imag.T, True))[
                1:, 0
            ]
        return Products(covariance, pseudo, products[own][:, own], products[0, 0], second[1:, 0])

    found = Survey(new._replace(origin=mean), counts.sum(), finite)
    return from_blocks(found, jax.vmap(part)(products), n_outliers)
