"""Errors from the data: each contiguous block moves an estimate, and the spread of the moves is its error.

That holds for heavy tails, and for samples that are correlated over less than a block.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.linalg import nonzero, norm, squared
from jaxica._src.types import Columns, Flag, PerSource, Scalar

SIGNIFICANT = 3  # standard errors
LEAST_REST = 0.2  # of a source's kurtosis, which must be left without any one block
T_SQUARED = (N_BLOCKS - 1) / (N_BLOCKS - 3)  # the mean of a squared t statistic from the blocks
_UNEQUAL = 3
_WAVES, _TREND = 3, 1 / 4  # the half-cycles over a recording that are a trend, and its share of a source
_FEWEST = 4  # blocks' worth of samples, below which their spread says nothing


class Errors(NamedTuple):
    variances: PerSource
    """The mean squared tangent of each column's angular error. It is infinite where there is no estimate."""
    misfit: Scalar
    """How much further the data are from the model than chance explains, as a ratio of squares."""
    drifts: Flag | bool = False
    """Whether a source is `drifting`."""
    biased: Flag | bool = False
    """Whether a bias shows that is large enough for the cumulant to do better."""

    def angles(self) -> PerSource:
        return jnp.where(self.variances >= 0, jnp.arctan(jnp.sqrt(self.variances)), jnp.pi / 2)

    def only(self, known: Bool[Array, " R"]) -> "Errors":
        return self._replace(variances=jnp.where(known, self.variances, jnp.inf))


def variance(squares: Float[Array, "K ..."], shares: Float[Array, " K"]) -> Array:
    """From the squared moves of the blocks, which sum to zero and so have lost one degree of freedom."""
    concentration = (shares**2).sum()
    return jnp.where(concentration * _FEWEST <= 1, squares.sum(0) / (1 - concentration), jnp.inf)


def chance(n_terms: Scalar | int) -> Scalar:
    """The mean of so many squared t statistics that is `SIGNIFICANT` (after Wilson and Hilferty)."""
    return T_SQUARED * (1 + SIGNIFICANT * jnp.sqrt(2 / 9 / jnp.maximum(n_terms, 0.25))) ** 3


def recurs(kurtoses: PerSource, moves: Float[Array, "K R"]) -> Bool[Array, " R"]:
    """Whether each kurtosis comes from more than one block. If not, it is an event, not a source."""
    return (moves * kurtoses).max(0) < (1 - LEAST_REST) * kurtoses**2


def drifting(means: Inexact[Array, "K R"], shares: Float[Array, " K"]) -> Bool[Array, " R"]:
    """Whether each source, of unit variance, is so much a trend that a drift may have displaced it. `means`
    is what each block adds to its mean."""
    waves = np.cos(np.pi * np.outer(np.arange(1, _WAVES + 1), np.arange(N_BLOCKS) + 0.5) / N_BLOCKS)
    waves = waves.astype(shares.dtype)
    return (squared(waves.astype(means.dtype) @ means) / nonzero(waves**2 @ shares)[:, None]).sum(0) > _TREND


def centred_sums(sums: Array, shares: Float[Array, " K"]) -> Array:
    """What each block adds to a mean, less its share of that mean."""
    return sums - shares.reshape(-1, *[1] * (sums.ndim - 1)) * sums.sum(0)


def in_like_units(to_sensors: Array, deviations: Array | None = None) -> Array:
    """A sensor in much larger units than the others would hide them. So one whose deviation is further than
    `_UNEQUAL` times from the typical one counts as if it were that far. The `deviations` are needed if the
    axes do not span the sensors."""
    deviations = norm(to_sensors, 1) if deviations is None else deviations
    logs = jnp.log(nonzero(deviations))
    logs -= logs.sum() / nonzero((deviations > 0).sum())
    return to_sensors * jnp.exp(logs.clip(-np.log(_UNEQUAL), np.log(_UNEQUAL)) - logs)[:, None]


def turns(
    moves: Inexact[Array, "K axes R"], columns: Columns, to_sensors: Array, deviations: Array | None = None
) -> Float[Array, "K R"]:
    """The squared angle by which each move turns each column, as the sensors see it."""
    to_sensors = in_like_units(to_sensors, deviations)
    seen, moved = to_sensors @ columns, to_sensors @ moves
    power = squared(seen).sum(0)
    return squared(moved - seen * (seen.conj() * moved).sum(1, keepdims=True) / power).sum(1) / power
