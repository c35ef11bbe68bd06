"""Fit the model to the cumulant: the weighting, the starts, and the derivative of the result."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.batching.loops import iterate, select
from jaxica._src.linalg import add_diagonal, inverse_root, nonzero, norm, squared, unit_columns
from jaxica._src.precision import epsilon
from jaxica._src.refine import model
from jaxica._src.refine.model import Target, Terms
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.levenberg import Fit, levenberg_marquardt

_HEAT = float(os.environ.get("HEAT", 0.03))
_PRIOR = float(os.environ.get("PRIOR", 0.3))
_W0 = float(os.environ.get("W0", 0.3))
_W1 = float(os.environ.get("W1", 0.1))


class Goal(NamedTuple):
    target: Target
    size: Array
    """The norm by which the target was divided."""
    variance: Array
    """The sampling noise expected in each entry of the target."""


def goal(
    cumulant: Array, spread: Array | None, count: Array, n_sources: int, complex: bool, weighted: bool
) -> Goal:
    """Away from the model's own tangent space, a sample cumulant's error has roughly the covariance
    `spread (x) spread`. Weighting each side by an inverse of `spread` therefore needs no noise model."""
    weight, variance = None, jnp.zeros((), cumulant.dtype)
    if spread is not None:
        if weighted:
            half = inverse_root(add_diagonal(spread * (len(spread) / nonzero(jnp.trace(spread))), _W0))
            weight = add_diagonal(half.T @ half, _W1)
            weight = weight * (len(weight) / jnp.trace(weight))
            cumulant, spread = weight @ cumulant @ weight, weight @ spread @ weight
        variance = (4 if complex else 6) * (jnp.trace(spread) / len(spread)) ** 2 / nonzero(count)
    size = nonzero(norm(cumulant))
    variance = variance / size**2
    return Goal(Target(cumulant / size, weight, _PRIOR * n_sources * variance), size, variance)


class Effort(NamedTuple):
    """At least `least` and at most `most` starts; `hot` if even the first is far from the answer."""

    least: int
    most: int
    hot: bool


class Search(NamedTuple):
    best: Fit
    rival: Array
    """The lowest cost reached with clearly different columns."""
    count: Array


def _differ(first: Array, second: Array) -> Array:
    return squared(first.conj().T @ second).max(0).min() < 0.88  # some column is 20 degrees from all others


def _stationary(u: Array, parameters: tuple[Target, Terms]) -> Array:
    target, terms = parameters

    def objective(u: Array) -> Array:
        idle = (model.stiff_directions(terms, target)[1:] * u).sum(1)
        return model.cost(model.retract(terms, u, target), target) + squared(idle).sum()

    return jax.grad(objective)(u)


def _moved(target: Target, terms: Terms) -> Terms:
    u = implicit_root(_stationary, jnp.zeros_like(model.to_real(terms.columns)), (target, terms))
    return model.retract(terms, u, target)


def fit_cumulant(
    target: Target, starts: Array, skip: Array, effort: Effort, level: Array, key: Array
) -> Search:
    """Descend from `starts[skip:]`, then from random columns, until a fit costs no more than `level`."""
    n_starts, eps = len(starts), epsilon(starts)
    searching = effort.most > 1

    def attempt(search: Search, data: Any) -> Search:
        (best, rival, count), (target, starts, key, _) = search, data
        columns = starts[jnp.minimum(count, n_starts - 1)]
        if searching:  # fresh starts alternate with hops from the best so far
            random = unit_columns(
                jax.random.normal(jax.random.fold_in(key, count), columns.shape, columns.dtype)
            )
            hop = unit_columns(best.point.columns + 0.4 * random)
            columns = jnp.where(count < n_starts, columns, jnp.where(count % 2, hop, random))
        terms = model.with_kurtoses(columns, target)
        if searching:
            terms = terms._replace(heat=jnp.where(count >= n_starts - effort.hot, _HEAT, terms.heat))
        steps = 300 if searching or eps < 1e-10 else 60
        fit = levenberg_marquardt(model.LEAST_SQUARES, terms, target, steps, 1e-17 if eps < 1e-10 else 1e-6)
        lower = fit.cost < 0.999 * best.cost  # on a tie the earlier start stays, which may be the caller's
        if searching:
            other = jnp.where(
                _differ(fit.point.columns, best.point.columns), jnp.maximum(fit.cost, best.cost), jnp.inf
            )
            rival = jnp.minimum(rival, other)
        return Search(select(lower, fit, best), rival, count + 1)

    def unfinished(state: tuple[Search, Array]) -> Array:
        (best, _, count), level = state
        unsolved = (best.cost > level) | ~best.converged
        return (count < n_starts - 1 + effort.most) & (unsolved | (count < effort.least))

    zero = jnp.zeros_like(target.ridge)
    nothing = Fit(
        Terms(starts[-1], jnp.zeros(starts.shape[-1], zero.dtype), zero), zero + jnp.inf, jnp.array(False)
    )
    search, data = Search(nothing, zero + jnp.inf, skip.astype(int)), (target, starts, key, level)
    if searching or n_starts > 1:
        search = iterate(unfinished, lambda s, d: (attempt(s[0], d), s[1]), (search, level), data)[0]
    else:
        search = attempt(*lax.stop_gradient((search, data)))
    terms = search.best.point._replace(heat=zero)
    return search._replace(best=search.best._replace(point=with_derivatives(_moved, terms, target, terms)))
