"""The cumulant of the whitened samples: all that the algebra sees of a recording."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.definite import inverse_root
from jaxica._src.linalg import add_diagonal, nonzero, norm, squared
from jaxica._src.precision import epsilon
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Measured
from jaxica._src.statistics.frame import centred


class Statistics(NamedTuple):
    """`z = to_white @ (y - mean) / scale` has unit covariance on its `live` axes and is zero elsewhere."""

    cumulant: Array
    """Of `z`, as an N x N matrix."""
    spread: Array | None
    """The covariance of the coordinates of `z z^H`, which sets the sampling noise. `None` without samples."""
    to_white: Array
    from_white: Array
    live: Array
    mean: Array
    scale: Array
    n_samples: Array
    finite: Array

    @property
    def complex(self) -> bool:
        return jnp.iscomplexobj(self.mean)

    def sensor_cumulant(self) -> Array:
        """The cumulant of `y / scale`."""
        return hermitian.transform(self.cumulant, self.from_white)

    def white(self, y: Array, used: Array | None = None) -> Array:
        used = self.finite if used is None else used & self.finite
        return self.to_white @ (centred(y, self.mean, used) * (1 / self.scale).astype(self.mean.dtype))


def whiten(measured: Measured) -> Statistics:
    """Finish the whitening that the frame began. A Cholesky factor, unlike eigenvectors, is smooth."""
    frame, central, count, finite = measured
    covariance, dtype = central.covariance, central.covariance.dtype

    # What an axis adds to the stronger ones decides whether it holds more than rounding.
    fixed, rounding = lax.stop_gradient(
        (covariance, squared(frame.forward * frame.rounding.astype(dtype)).sum(1))
    )
    ridge = 10 * len(fixed) * epsilon(fixed) * fixed.diagonal().real + 1e-30
    live = inverse_root(add_diagonal(fixed, ridge)).diagonal().real ** -2 > rounding + 4 * ridge
    whitener = inverse_root(add_diagonal(jnp.where(live[:, None] & live, covariance, 0), ~live))
    whitener = jnp.where(live[:, None], whitener, 0)
    white = central.mapped(whitener)

    unit = lax.stop_gradient(nonzero(jnp.abs(frame.backward).max())).astype(dtype)
    from_white = frame.backward * (1 / unit) @ covariance @ whitener.conj().T
    size = nonzero(norm(from_white) / len(from_white) ** 0.5).astype(dtype)
    to_white, scale = whitener @ (frame.forward * unit) * size, (unit * size).real
    return Statistics(
        white.cumulant(),
        white.spread(),
        to_white,
        from_white / size,
        live,
        frame.origin,
        scale,
        count,
        finite,
    )


def from_tensor(c: Array) -> Statistics:
    """A given cumulant stays in the sensors' coordinates: nothing is known of the covariance."""
    finite = jnp.isfinite(c).all()
    matrix = hermitian.to_matrix(jnp.where(finite, c, 0))
    unit = lax.stop_gradient(nonzero(jnp.abs(matrix).max()))
    matrix = matrix * (0.5 / unit) + matrix.T * (0.5 / unit)
    size, identity = nonzero(norm(matrix)), jnp.eye(len(c), dtype=c.dtype)
    scale, live = unit**0.25 * size**0.25, jnp.ones(len(c), bool)
    return Statistics(
        matrix / size, None, identity, identity, live, 0 * identity[0], scale, jnp.inf + unit, finite
    )
