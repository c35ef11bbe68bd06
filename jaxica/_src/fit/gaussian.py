"""The Gaussian (Whittle) likelihood of tile covariances `A D_k A^H + L L^H`: the noise is the same in all."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact, PyTree

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.tiles import for_each
from jaxica._src.numerics.linalg import (
    add_diagonal,
    nonzero,
    off_diagonal,
    squared,
)
from jaxica._src.statistics.tiles import Covariances
from jaxica._src.types import Columns, Scalar, Square

FLOOR = 1e-4  # of a tile's power, on every axis of both data and model: what float32 can invert
PRIOR = 0.01  # samples' worth of belief that a power is the tile's own, which keeps it above zero


class Observed(NamedTuple):
    whiteners: Inexact[Array, "K J J"]
    levels: Float[Array, " K"]
    """Each tile's mean power on an axis."""
    shares: Float[Array, " K"]
    unit: Scalar
    """What one degree of freedom of chance adds to the cost."""


class Powers(NamedTuple):
    columns: Columns
    noise: Square
    """L, which is lower triangular."""
    powers: Float[Array, "K R"]


def observed(tiles: Covariances) -> Observed:
    levels = jnp.trace(tiles.matrices, axis1=1, axis2=2).real / tiles.matrices.shape[1] + 1e-8
    whiteners = for_each(
        lambda c, level: inverse_factor(add_diagonal(c, FLOOR * level)), tiles.matrices, levels
    )
    total = nonzero(tiles.counts.sum())
    unit = (1 if jnp.iscomplexobj(whiteners) else 2) / total
    return Observed(whiteners, levels, tiles.counts / total, unit)


def lower_factor(matrix: Square) -> Square:
    return jnp.tril(matrix @ inverse_factor(matrix).conj().T)


def first_powers(columns: Columns, data: Observed) -> Powers:
    """No source is louder than the least that a filter for its column lets through, nor is the noise."""
    (n_axes, n_sources), whiteners = columns.shape, data.whiteners
    most = 1 / (squared(whiteners @ columns).sum(1) + 1e-10)
    precision = jnp.einsum("k,kij,kil->jl", data.shares, whiteners.conj(), whiteners)
    noise = inverse_factor(add_diagonal(precision, 1e-6 * jnp.trace(precision) + 1e-6))
    return Powers(columns, lower_factor(noise.conj().T @ noise) / 2, most * 0.7 * min(n_axes / n_sources, 1))


def whitened(whitener: Square, level: Scalar, powers: Array, columns: Array) -> tuple[Array, Array]:
    """Where the tile's covariance is white: the model's inverse factor, and its sources and noises."""
    terms = whitener @ columns * jnp.pad(jnp.sqrt(powers), (0, len(columns)), constant_values=1)
    return inverse_factor(terms @ terms.conj().T + FLOOR * level * whitener @ whitener.conj().T), terms


def over_model(function: Callable[..., PyTree], x: Powers, data: Observed) -> PyTree:
    shared = [jnp.hstack([x.columns, x.noise])]
    return for_each(function, data.whiteners, data.levels, x.powers, shared=shared)


def _deviance(*tile: Array) -> Scalar:
    half = whitened(*tile)[0]
    diagonal = squared(half.diagonal())
    return 2 * (squared(off_diagonal(half)).sum() + (diagonal - 1 - jnp.log(diagonal)).sum())


def deviances(x: Powers, data: Observed) -> Float[Array, " K"]:
    """What each tile adds to the cost: about its share times the square of its relative error."""
    return data.shares * over_model(_deviance, x, data)


def cost(x: Powers, data: Observed) -> Scalar:
    ratios, noise = x.powers / data.levels[:, None], squared(x.noise)
    prior = (ratios - 1 - jnp.log(ratios)).sum() + noise.sum() - (1 + jnp.log(noise.diagonal())).sum()
    return deviances(x, data).sum() + 2 * PRIOR * data.unit * prior
