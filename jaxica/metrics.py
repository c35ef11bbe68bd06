"""How close an estimate is to the truth, given that ICA fixes neither the order nor the scale of sources."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.numerics.linalg import unit_columns
from jaxica._src.numerics.matching import best_order
from jaxica._src.numerics.precision import as_float, own_settings

__all__ = ["amari_index", "angular_error", "match", "match_columns", "relative_error", "si_sdr"]


@jax.jit
@own_settings
def match(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """For each column of `truth` `(..., J, R)`, the index of its best match in `estimate`, one to one."""
    a, b = as_float(truth), as_float(estimate)
    if a.shape[-2] != b.shape[-2] or a.shape[-1] > b.shape[-1]:
        raise ValueError(
            f"The estimate {b.shape} needs the rows of the truth {a.shape} and at least as many columns."
        )
    return jnp.vectorize(best_order, signature="(j,r),(j,s)->(r)")(a, b)


@jax.jit
@own_settings
def match_columns(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """The columns of `estimate`, reordered and rescaled to lie closest to those of `truth`."""
    index = match(truth, estimate)[..., None, :]
    b = unit_columns(as_float(estimate))
    b = jnp.take_along_axis(jnp.broadcast_to(b, index.shape[:-2] + b.shape[-2:]), index, axis=-1)
    return b * jnp.sum(b.conj() * truth, axis=-2, keepdims=True)


@jax.jit
@own_settings
def angular_error(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """`(..., R)`: the angle in radians from each true column to its match; a right angle for a zero one."""
    along = match_columns(truth, estimate)
    return jnp.arctan2(jnp.linalg.norm(truth - along, axis=-2), jnp.linalg.norm(along, axis=-2))


@jax.jit
@own_settings
def relative_error(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """`|A - A_est|_F / |A|_F` after the best ordering and scaling."""
    a = as_float(truth)
    return jnp.linalg.matrix_norm(a - match_columns(a, estimate)) / jnp.linalg.matrix_norm(a)


@jax.jit
@own_settings
def amari_index(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """The distance of `pinv(estimate) @ truth` from a scaled permutation, from 0 to 1. Needs R <= J."""
    a, b = as_float(truth), as_float(estimate)
    n_sensors, n_sources = a.shape[-2:]
    if n_sources > n_sensors:
        raise ValueError("The Amari index needs no more sources than sensors: use angular_error.")
    gain = jnp.abs(jnp.linalg.pinv(unit_columns(b)) @ unit_columns(a))
    leaks = [jnp.mean(gain.sum(axis) / gain.max(axis) - 1, axis=-1) for axis in (-1, -2)]
    return (leaks[0] + leaks[1]) / (2 * max(n_sources - 1, 1))


@jax.jit
@own_settings
def si_sdr(truth: ArrayLike, estimate: ArrayLike) -> Array:
    """`(..., R)`: scale-invariant signal-to-distortion ratio in dB of signals `(..., R, samples)`.

    Means are removed and each true signal is paired with its best match.
    """
    a, b = (x - x.mean(-1, keepdims=True) for x in (as_float(truth), as_float(estimate)))
    return -20 * jnp.log10(jnp.abs(jnp.tan(angular_error(a.mT, b.mT))))
