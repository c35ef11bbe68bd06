"""The axes of most variance in the sensors' own units, on the host, for the estimator."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Inexact

from jaxica._src.api.moments import Moments
from jaxica._src.numerics.precision import own_settings
from jaxica._src.result.mixture import Mixture
from jaxica._src.statistics.frame import Frame
from jaxica._src.statistics.pooling import sensor_orders


class Subspace(NamedTuple):
    mean: Inexact[np.ndarray, " J"]
    axes: Inexact[np.ndarray, "J R"]

    def projected(self, y: np.ndarray | Moments) -> np.ndarray | Moments:
        down = self.axes.conj().T
        if isinstance(y, np.ndarray):
            return down @ (y - self.mean[:, None])
        origin, forward, backward, rounding = y.frame
        frame = down @ (origin - self.mean), forward @ self.axes, down @ backward, np.abs(down) @ rounding
        return dataclasses.replace(y, frame=Frame._make(frame))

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


def principal_subspace(y: np.ndarray | Moments, n_axes: int) -> Subspace:
    if isinstance(y, Moments):
        mean, covariance = jax.device_get(
            own_settings(sensor_orders)(y.frame, jnp.asarray(y.products).sum(0))
        )
    else:
        mean, covariance = y.mean(1, dtype=np.result_type(y, float)).astype(y.dtype), np.cov(y)
    axes = np.linalg.eigh(np.nan_to_num(covariance))[1][:, : -n_axes - 1 : -1]
    return Subspace(mean, axes.astype(mean.dtype))
