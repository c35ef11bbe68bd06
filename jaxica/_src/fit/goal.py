"""What the model is fitted to: the cumulant, weighted by its sampling noise and scaled to unit norm."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxica._src.algebra.limits import n_entries, n_parameters
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.fit.model import Target
from jaxica._src.numerics.linalg import add_diagonal, nonzero, norm
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Count, Quartic, Scalar

_SHRINK, _FLOOR = 0.3, 0.1  # keep the weights within a range that float32 can invert


class Goal(NamedTuple):
    target: Target
    size: Scalar
    """The norm by which the target was divided."""
    variance: Scalar
    """The sampling noise expected in each entry of the target."""


def degrees_of_freedom(statistics: Statistics, n_sources: Count | int) -> Scalar:
    """The cumulant's entries less the model's parameters, on the live axes."""
    complex, rank = statistics.complex, statistics.live.sum(dtype=jnp.int32)
    entries = jnp.asarray([n_entries(j, complex) for j in range(len(statistics.live) + 1)], jnp.int32)[rank]
    return jnp.maximum(entries - n_sources * n_parameters(rank, complex), 1).astype(
        statistics.n_samples.dtype
    )


def _unit_goal(cumulant: Quartic, weight: Quartic | None, variance: Scalar, n_sources: int) -> Goal:
    size = nonzero(norm(cumulant))
    return Goal(Target(cumulant / size, weight, n_sources * variance / size**2), size, variance / size**2)


def plain_goal(cumulant: Quartic) -> Goal:
    return _unit_goal(cumulant, None, jnp.zeros((), cumulant.dtype), 0)


def sampled_goal(statistics: Statistics, n_sources: int, *, weighted: bool) -> Goal:
    """Away from the model's own tangent space, a sample cumulant's error has roughly the covariance
    `S (x) S`, with S that of the products. Weighting each side by an inverse of S needs no noise model."""
    cumulant, products, weight = statistics.cumulant(), statistics.product_covariance(), None
    rank = statistics.live.sum().astype(cumulant.dtype)
    n_live = nonzero(rank**2 if statistics.complex else rank * (rank + 1) / 2)
    if weighted:
        half = inverse_factor(add_diagonal(products * (n_live / nonzero(jnp.trace(products))), _SHRINK))
        weight = add_diagonal(half.T @ half, _FLOOR)
        cumulant, products = weight @ cumulant @ weight, weight @ products @ weight
    pairings = 4 if statistics.complex else 6
    variance = pairings * (jnp.trace(products) / n_live) ** 2 / nonzero(statistics.n_samples)
    return _unit_goal(cumulant, weight, variance, n_sources)
