"""The central moments of one recording, and the cumulant that they give."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Inexact

from jaxica._src.numerics.linalg import nonzero, norm
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.frame import Frame, count_of, mean_of, survey
from jaxica._src.statistics.products import mean_products
from jaxica._src.types import Flag, Mask, Quartic, Samples, Scalar, Square


class Statistics(NamedTuple):
    """The moments of `z = frame.forward @ (y - frame.origin)`, whose mean is zero.

    After `whiten`, `z` has unit covariance on its `live` axes and is zero on the others.
    """

    frame: Frame
    covariance: Square | None
    """`None` where a cumulant was given and there are no samples: `fourth` is then that cumulant."""
    pseudo: Square | None
    """The mean of `z z^T`."""
    fourth: Quartic
    """The mean of `outer(z) outer(z)^T`."""
    n_samples: Scalar
    finite: Flag

    @property
    def sampled(self) -> bool:
        return self.covariance is not None

    @property
    def complex(self) -> bool:
        return jnp.iscomplexobj(self.frame.origin)

    @property
    def live(self) -> Bool[Array, " J"]:
        if self.covariance is None:
            return jnp.ones(len(self.frame.forward), bool)
        return self.covariance.diagonal().real > 0.5

    def scale(self) -> Scalar:
        """The root mean square of the centred samples."""
        backward = self.frame.backward
        unit = lax.stop_gradient(nonzero(jnp.abs(backward).max()))
        return unit * nonzero(norm(backward * (1 / unit)) / len(backward) ** 0.5)

    def to_sensors(self) -> Inexact[Array, "sensors J"]:
        """`frame.backward` in units of the scale, where its fourth power cannot overflow."""
        return self.frame.backward * (1 / self.scale())

    def product_covariance(self) -> Quartic:
        """The covariance of `outer(z)`, which sets the cumulant's sampling noise."""
        assert self.covariance is not None
        mean = hermitian.pack(self.covariance)
        return self.fourth - mean[:, None] * mean

    def cumulant(self) -> Quartic:
        """The covariance of `outer(z)` less the two other pairings, `X -> C X C` and `X -> P X^T P^H`."""
        if self.covariance is None or self.pseudo is None:
            return self.fourth
        if not self.complex:
            return self.product_covariance() - 2 * hermitian.lift(self.covariance)
        n = len(self.covariance)
        transposing = hermitian.lift(self.pseudo).reshape(n * n, n, n).mT.reshape(n * n, n * n)
        return self.product_covariance() - hermitian.lift(self.covariance) - transposing


def measure(y: Samples, mask: Mask, *, n_axes: int) -> Statistics:
    """In the `n_axes` principal axes."""
    frame, count, finite = survey(y, mask, n_axes)
    return Statistics(frame, *mean_products(frame, finite, y, mask, count), count, finite)


def sample_cumulant(y: Samples, mask: Mask) -> Inexact[Array, "J J J J"]:
    """In the sensors' own axes, where NaN among the samples gives NaN."""
    count, keep = count_of(y, mask), jnp.array(True)
    mean = mean_of(y, mask, count)
    identity = jnp.eye(len(y), dtype=mean.dtype)
    frame = Frame(mean, identity, identity, jnp.zeros_like(mean.real))
    statistics = Statistics(frame, *mean_products(frame, keep, y, mask, count), count, keep)
    return hermitian.to_tensor(statistics.cumulant(), jnp.iscomplexobj(y))


def from_tensor(c: Inexact[Array, "J J J J"]) -> Statistics:
    """A given cumulant keeps the sensors' axes, since nothing is known of the covariance."""
    finite = jnp.isfinite(c).all()
    matrix = hermitian.to_matrix(jnp.where(finite, c, 0))
    unit = lax.stop_gradient(nonzero(jnp.abs(matrix).max()))
    matrix = matrix * (0.5 / unit) + matrix.T * (0.5 / unit)
    size, identity = nonzero(norm(matrix)), jnp.eye(len(c), dtype=c.dtype)
    scale = unit**0.25 * size**0.25
    frame = Frame(0 * identity[0], identity * (1 / scale), identity * scale, 0 * identity[0].real)
    return Statistics(frame, None, None, matrix / size, jnp.inf + unit, finite)
