"""The axes of most variance in the sensors' own units, on the host, for the estimator."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Inexact

from jaxica._src.api.moments import Moments, in_use
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.host import bucketed
from jaxica._src.result.mixture import Mixture
from jaxica._src.statistics.frame import Frame
from jaxica._src.statistics.outliers import screened
from jaxica._src.statistics.pooling import Pooled, sensor_orders
from jaxica._src.types import Mask, Samples


class Subspace(NamedTuple):
    mean: Inexact[np.ndarray, " J"]
    axes: Inexact[np.ndarray, "J R"]

    def projected(self, y: np.ndarray | Moments) -> np.ndarray | Moments:
        down = self.axes.conj().T
        if isinstance(y, np.ndarray):
            return down @ (y - self.mean[:, None])

        def lowered(moments: Pooled) -> Pooled:
            origin, forward, backward, rounding = moments.frame
            frame = down @ (origin - self.mean), forward @ self.axes, down @ backward, np.abs(down) @ rounding
            return moments._replace(frame=Frame._make(frame))

        return dataclasses.replace(y, every=lowered(y.every), kept=lowered(y.kept))

    def embedded(self, mixture: Mixture) -> Mixture:
        """A mixture of the `projected` samples, as one of the sensors."""
        down, posterior = self.axes.conj().T, mixture.posterior
        ratio = len(down) / len(self.axes)  # the scale is a mean over sensors
        changes: dict = {
            "mixing": self.axes @ mixture.mixing,
            "track": self.axes @ mixture.track,
            "unmixing": mixture.unmixing @ down,
            "mean": self.mean + self.axes @ mixture.mean,
            "scale": mixture.scale * ratio**0.5,
            "autocumulants": mixture.autocumulants / ratio**2,
            "posterior": posterior and posterior._replace(whitener=posterior.whitener @ down),
        }
        return dataclasses.replace(mixture, **changes)


def _low_orders(y: Samples | Moments, mask: Mask) -> tuple[Array, Array]:
    if isinstance(y, Moments):
        moments = in_use(y, screen=True)[0]
        return sensor_orders(moments.frame, moments.products.sum(0))
    frame = screened(y, mask, len(y), screen=True).survey.frame
    return frame.origin, frame.backward @ frame.backward.conj().T


def principal_subspace(y: np.ndarray | Moments, n_axes: int) -> Subspace:
    """Without the outliers, which would claim an axis."""
    inputs = (y, None) if isinstance(y, Moments) else bucketed(y)
    mean, covariance = jax.device_get(over_batch(_low_orders, (), *inputs))
    axes = np.linalg.eigh(np.nan_to_num(covariance))[1][:, : -n_axes - 1 : -1]
    return Subspace(mean, axes.astype(mean.dtype))
