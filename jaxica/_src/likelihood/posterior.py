"""The expected sources given the samples."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.samples import split
from jaxica._src.likelihood.model import RealModel, SourceModel, circular_parts, real_model
from jaxica._src.likelihood.propagation import CHUNK, SWEEPS, Sites, first_sites, propagate
from jaxica._src.numerics.linalg import from_real_rows, real_rows
from jaxica._src.types import Columns, Samples

_STARTS = 8  # in opposite pairs
_RING_SWEEPS = 16
_COMMITMENT = 0.3  # share of a ring's power that its first site keeps as variance


def _from_one_start(model: RealModel, circular: Array | None, z: Array) -> Array:
    return propagate(model, circular, z, first_sites(model, circular, z), SWEEPS)[1]


def _from_many_starts(model: RealModel, circular: Array, z: Array) -> Array:
    """More rings than sensors leave several modes, and EP settles in the nearest. So it starts at several
    points on the rings, and each answer counts by the likelihood of the noise that it leaves."""
    plain, ring = first_sites(model, circular, z), circular[:, None]
    turns = np.exp(2j * np.pi * np.random.default_rng(0).random((len(circular) // 2, _STARTS // 2)))
    turns = np.concatenate([turns, -turns], 1)

    def answer(turn: Array) -> Array:
        mean = plain.mean + ring * turn[:, None] * jnp.sqrt(2 * plain.variance)
        start = Sites(mean, jnp.where(ring, _COMMITMENT * plain.variance, plain.variance))
        return propagate(model, circular, z, start, _RING_SWEEPS)[1]

    answers = lax.map(answer, jnp.asarray(np.concatenate([turns.real, turns.imag]).T, z.dtype))
    noise = inverse_factor(model.covariance) @ (z - model.columns.T @ answers)
    return jnp.sum(jax.nn.softmax(-jnp.sum(noise**2, 1, keepdims=True) / 2, 0) * answers, 0)


def posterior_mean(z: Samples, mixing: Columns, model: SourceModel) -> Inexact[Array, "R T"]:
    """The expected sources given each of the whitened samples `z`."""
    real, circular = real_model(mixing, model), circular_parts(model)
    mean = partial(_from_one_start, real, circular)
    if circular is not None and mixing.shape[1] > len(z):
        mean = partial(lax.cond, circular.any(), partial(_from_many_starts, real, circular), mean)
    parts = lax.map(jax.checkpoint(mean), split(real_rows(z), -(-z.shape[-1] // CHUNK)))
    parts = parts.swapaxes(0, 1).reshape(len(real.columns), -1)[:, : z.shape[-1]]
    return model.phase[:, None] * from_real_rows(parts, z)
