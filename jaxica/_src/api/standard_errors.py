"""The error bars of a result, under their older name."""

import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.identify import identify
from jaxica._src.api.separate import broadcast_mixture, paired
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.execution.host import by_count
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import IdentificationWarning
from jaxica._src.types import AnyArray


def standard_errors(y: ArrayLike, mixture: Mixture, *, mask: ArrayLike | None = None) -> Array:
    """`(..., R)`: `mixture.errors`, each column's estimated root-mean-square angular error in radians.

    `y` and `mask` are those that gave `mixture`. They are read only if it has no errors from samples, because
    it comes from `decompose` or from a file of format version 1.
    """
    x, used = inputs.samples(y, mask)
    if paired(x, mixture) != x.shape[:-2]:
        raise ValueError(f"y {x.shape} must be the samples that gave the mixture {mixture.mixing.shape}.")
    if is_traced(mixture) or mixture.deviations.any() or not mixture.mixing.any():
        return jnp.broadcast_to(mixture.errors, x.shape[:-2] + mixture.errors.shape[-1:])
    options: dict = {
        "method": mixture.method,
        "refine": mixture.refine,
        "whiten": mixture.whiten,
        "outliers": None,
    }

    def again(n_sources: int, y: AnyArray, mask: AnyArray | None, mixing: AnyArray) -> Array:
        with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
            return identify(y, n_sources, mask=mask, init=mixing[..., :n_sources], **options).errors

    mixture = broadcast_mixture(x.shape[:-2], mixture)
    if is_traced(x, used):
        return again(mixture.mixing.shape[-1], x, used, mixture.mixing)
    errors = by_count(again, np.maximum(mixture.n_sources, 1), x, used, mixture.mixing)
    return jnp.where(
        np.arange(errors.shape[-1]) < np.asarray(mixture.n_sources)[..., None], errors, jnp.pi / 2
    )
