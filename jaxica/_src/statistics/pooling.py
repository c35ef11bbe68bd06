"""Moments in a form that can be pooled: the kernels behind `Moments`.

With `x = (1, z)`, the mean of `outer(x) outer(x)^T` holds every order up to the fourth, and a change of
origin or axes is a linear map of `x`. Here that matrix is called the `products`. It is kept as
what each contiguous block of the samples adds to it.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.linalg import nonzero
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics, from_blocks
from jaxica._src.statistics.frame import Frame, Survey, principal_frame
from jaxica._src.statistics.products import Products
from jaxica._src.types import Count, Flag, Quartic, Scalar, Square

Blocked: TypeAlias = Float[Array, "K N N"]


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


def _reframed(old: Frame, products: Blocked, new: Frame) -> Blocked:
    change = _affine(new.forward @ (old.origin - new.origin), new.forward @ old.backward)
    return hermitian.transform(products, change)


def pool(
    frames: Frame, products: Float[Array, "parts K N N"], counts: Float[Array, "parts K"]
) -> tuple[Frame, Blocked, Float[Array, " K"], Flag]:
    """The frame, products and counts of all the parts, one after another, and whether they are finite."""
    share = counts.sum(1) / nonzero(counts.sum())
    means, covariances = jax.vmap(sensor_orders)(*lax.stop_gradient((frames, products.sum(1))))
    anchor = means[jnp.argmax(share)]
    mean = anchor + share @ (means - anchor)
    between = (means - mean)[:, :, None] * (means - mean).conj()[:, None]
    covariance = jnp.tensordot(share, covariances + between, 1)
    finite = jnp.isfinite(covariance).all()
    frame = principal_frame(mean, jnp.where(finite, covariance, 0), frames.rounding.max(0), len(mean))

    # Each block goes whole to the new one that holds its middle.
    middles = (counts.cumsum().reshape(counts.shape) - counts / 2) / nonzero(counts.sum())
    homes = jnp.minimum((N_BLOCKS * middles).astype(int), N_BLOCKS - 1)
    homes = jax.nn.one_hot(homes, N_BLOCKS, dtype=counts.dtype)

    def add(total: Blocked, part: tuple[Frame, Blocked, Array, Scalar]) -> tuple[Blocked, None]:
        old, products, homes, share = part
        moved = _reframed(old, jnp.tensordot(homes.T, products, 1), frame)
        return total + jnp.where(share > 0, share * moved, 0), None

    total = lax.scan(add, jnp.zeros_like(products[0]), (frames, products, homes, share))[0]
    return frame, total, (counts[..., None] * homes).sum((0, 1)), finite


def centralize(found: Survey, products: Blocked, n_axes: int, n_outliers: Count | int) -> Statistics:
    """The moments about the mean, in the `n_axes` principal axes."""
    frame, complex = found.frame, jnp.iscomplexobj(found.frame.origin)
    mean, covariance = sensor_orders(frame, products.sum(0))
    new = frame if n_axes == len(frame.forward) else principal_frame(mean, covariance, frame.rounding, n_axes)
    turn = jnp.eye(n_axes, dtype=mean.dtype) if new is frame else new.forward @ frame.backward
    products = hermitian.transform(products, _affine(-turn @ _low_orders(frame, products.sum(0))[0], turn))
    rows, columns = np.indices((n_axes + 1,) * 2).reshape(2, -1) if complex else np.triu_indices(n_axes + 1)
    own = np.flatnonzero(rows * columns)  # the coordinates of `outer(z)` among those of `outer(x)`

    def part(products: Quartic) -> Products:
        covariance = pseudo = hermitian.unpack(products[0], complex)[1:, 1:]
        if complex:
            column = hermitian.unpack(products, True)[1:, 0]  # the means of z_i outer(x)
            pseudo = (hermitian.unpack(column.real.T, True) + 1j * hermitian.unpack(column.imag.T, True))[
                1:, 0
            ]
        return Products(covariance, pseudo, products[own][:, own], products[0, 0])

    return from_blocks(found._replace(frame=new._replace(origin=mean)), jax.vmap(part)(products), n_outliers)
