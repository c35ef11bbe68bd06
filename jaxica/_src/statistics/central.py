"""The central moments of one recording, and the cumulant that they give."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Inexact

from jaxica._src.numerics.linalg import nonzero, norm
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.frame import Frame, Survey, count_of, mean_of
from jaxica._src.statistics.outliers import Screened
from jaxica._src.statistics.products import Products, mean_products
from jaxica._src.types import Count, Flag, Mask, Quartic, Samples, Scalar, Square


class Blocks(NamedTuple):
    """What each contiguous block of the samples adds to the statistics."""

    parts: Products
    axes: Square
    """From the axes of these to those of the statistics. A reader applies it along with its own maps."""
    swells: Float[Array, " K"] | None = None
    """Once whitened, what each adds to the variance of the `common_levels`."""

    @property
    def shares(self) -> Float[Array, " K"]:
        return self.parts.share

    def moves(self) -> tuple[Inexact[Array, "K J J"], Float[Array, "K N N"]]:
        """How far each block moves the covariance and, to first order, the cumulant."""
        totals = tuple(x.sum(0) for x in self.parts[:3])

        def move(part: Products) -> tuple[Square, Quartic]:
            changes = tuple(x - part.share * total for x, total in zip(part, totals, strict=False))
            return changes[0], changes[2] - jax.jvp(_gaussian, totals[:2], changes[:2])[1]

        covariances, cumulants = jax.vmap(move)(self.parts)
        if self.swells is not None:
            cumulants -= (self.swells - self.shares * self.swells.sum())[:, None, None] * _gaussian(
                *totals[:2]
            )
        return covariances, cumulants


def _squared_mean(covariance: Square) -> Quartic:
    mean = hermitian.pack(covariance)
    return mean[:, None] * mean


def _gaussian(covariance: Square, pseudo: Square) -> Quartic:
    """The fourth moments without a cumulant. The other two pairings are `X -> C X C` and `X -> P X^T P^H`."""
    if not jnp.iscomplexobj(covariance):
        return _squared_mean(covariance) + 2 * hermitian.lift(covariance)
    n = len(covariance)
    transposing = hermitian.lift(pseudo).reshape(n * n, n, n).mT.reshape(n * n, n * n)
    return _squared_mean(covariance) + hermitian.lift(covariance) + transposing


class Statistics(NamedTuple):
    """The moments of `z = frame.forward @ (y - frame.origin)`, whose mean is zero.

    After `whiten`, `z` has unit covariance on its `live` axes and is zero on the others.
    """

    frame: Frame
    covariance: Square | None
    """`None` where a cumulant was given and there are no samples: `fourth` is then that cumulant."""
    pseudo: Square | None
    """The mean of `z z^T`."""
    fourth: Quartic | None
    """The mean of `outer(z) outer(z)^T`, or `None` for a method that reads the samples instead."""
    n_samples: Scalar
    finite: Flag
    n_outliers: Count | int = 0
    blocks: Blocks | None = None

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

    def from_sensors(self) -> Inexact[Array, "J sensors"]:
        """`frame.forward` in the same units."""
        return self.frame.forward * self.scale()

    def product_covariance(self) -> Quartic:
        """The covariance of `outer(z)`, which sets the cumulant's sampling noise."""
        assert self.covariance is not None and self.fourth is not None
        return self.fourth - _squared_mean(self.covariance)

    def cumulant(self) -> Quartic:
        """Once whitened, without what a common level adds."""
        assert self.fourth is not None
        if self.covariance is None or self.pseudo is None:
            return self.fourth
        swell = 0 if self.blocks is None or self.blocks.swells is None else self.blocks.swells.sum()
        return self.fourth - (1 + swell) * _gaussian(self.covariance, self.pseudo)


def moment_bytes(n_axes: int, dtype: np.dtype) -> int:
    """Of one N x N matrix, for samples of this float type."""
    return hermitian.dimension(n_axes, dtype.kind == "c") ** 2 * np.finfo(dtype).dtype.itemsize


def from_blocks(found: Survey, parts: Products, n_outliers: Count | int) -> Statistics:
    covariance, pseudo, fourth = (x.sum(0) for x in parts[:3])
    fixed = lax.stop_gradient(parts)._replace(covariance=parts.covariance)  # the levels follow that
    blocks = Blocks(fixed, jnp.eye(len(covariance), dtype=covariance.dtype))
    return Statistics(
        found.frame, covariance, pseudo, fourth, found.n_samples, found.finite, jnp.int32(n_outliers), blocks
    )


def measure(kept: Screened) -> Statistics:
    return from_blocks(kept.survey, mean_products(kept.survey, kept.y, kept.mask), kept.n_outliers)


def sample_cumulant(y: Samples, mask: Mask) -> Inexact[Array, "J J J J"]:
    """In the sensors' own axes, where NaN among the samples gives NaN."""
    count, keep = count_of(y, mask), jnp.array(True)
    mean = mean_of(y, mask)
    identity = jnp.eye(len(y), dtype=mean.dtype)
    frame = Frame(mean, identity, identity, jnp.zeros_like(mean.real))
    covariance, pseudo, fourth, *_ = mean_products(Survey(frame, count, keep), y, mask, blocks=False)
    cumulant = Statistics(frame, covariance, pseudo, fourth, count, keep).cumulant()
    return hermitian.to_tensor(cumulant, jnp.iscomplexobj(y))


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
