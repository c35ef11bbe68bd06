"""Fit the model to the cumulant: the weighting, the starts, and the derivative of the result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.batching.loops import iterate, only_if, select
from jaxica._src.definite import inverse_root
from jaxica._src.linalg import add_diagonal, nonzero, norm, real_rows, squared
from jaxica._src.precision import epsilon
from jaxica._src.refine import model
from jaxica._src.refine.model import Target, Terms
from jaxica._src.refine.restarts import shaken, swapped
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.levenberg import Fit, levenberg_marquardt
from jaxica._src.statistics.whitening import Statistics

_HEAT = 0.01  # the ridge at which a search begins

_SHRINK, _FLOOR = 0.3, 0.1  # keep the weights within a range that float32 can invert


class Goal(NamedTuple):
    target: Target
    size: Array
    """The norm by which the target was divided."""
    variance: Array
    """The sampling noise expected in each entry of the target."""


def _unit_goal(cumulant: Array, weight: Array | None, variance: Array, n_sources: int) -> Goal:
    size = nonzero(norm(cumulant))
    return Goal(Target(cumulant / size, weight, n_sources * variance / size**2), size, variance / size**2)


def plain_goal(cumulant: Array) -> Goal:
    return _unit_goal(cumulant, None, jnp.zeros((), cumulant.dtype), 0)


def goal(statistics: Statistics, n_sources: int, weighted: bool) -> Goal:
    """Away from the model's own tangent space, a sample cumulant's error has roughly the covariance
    `spread (x) spread`. Weighting each side by an inverse of `spread` therefore needs no noise model."""
    cumulant, spread, weight = statistics.cumulant, statistics.spread, None
    if spread is None:
        return plain_goal(cumulant)
    rank = statistics.live.sum().astype(cumulant.dtype)
    n_live = nonzero(rank**2 if statistics.complex else rank * (rank + 1) / 2)
    if weighted:
        half = inverse_root(add_diagonal(spread * (n_live / nonzero(jnp.trace(spread))), _SHRINK))
        weight = add_diagonal(half.T @ half, _FLOOR)
        cumulant, spread = weight @ cumulant @ weight, weight @ spread @ weight
    variance = (
        (4 if statistics.complex else 6) * (jnp.trace(spread) / n_live) ** 2 / nonzero(statistics.n_samples)
    )
    return _unit_goal(cumulant, weight, variance, n_sources)


class Effort(NamedTuple):
    """At least `least` starts, and at most `most` or `patience` in a row that gain nothing.

    A `hot` search begins each descent with a ridge, which suits starts that are far from the answer.
    """

    least: int = 1
    most: int = 1
    patience: int = 1
    hot: bool = False


class Search(NamedTuple):
    best: Fit
    rival: Array
    """The lowest cost reached with clearly different columns."""
    attempts: Array
    stale: Array


def _differ(first: Array, second: Array) -> Array:
    return squared(first.conj().T @ second).max(0).min() < 0.88  # some column is 20 degrees from all others


def _stationary(u: Array, parameters: tuple[Target, Terms]) -> Array:
    target, terms = parameters

    def objective(u: Array) -> Array:
        idle = (model.stiff_directions(terms, target)[1:] * u).sum(1)
        return model.cost(model.retract(terms, u, target), target) + squared(idle).sum()

    return jax.grad(objective)(u)


def _moved(target: Target, terms: Terms) -> Terms:
    u = implicit_root(_stationary, jnp.zeros_like(real_rows(terms.columns)), (target, terms))
    return model.retract(terms, u, target)


def fit_cumulant(
    target: Target, starts: Array, skip: Array, effort: Effort, level: Array, key: Array
) -> Search:
    """Descend from `starts[skip:]`, then from further ones, until a fit costs no more than `level`."""
    n_starts, double = len(starts), epsilon(starts) < 1e-10
    dense = model.is_dense(starts.shape[1], starts.shape[2], jnp.iscomplexobj(starts))
    max_steps = 300 if effort.hot or (double and dense) else 60 if dense else 30

    def attempt(search: Search, data: Any) -> Search:
        (best, rival, count, stale), (target, starts, key) = search, data
        columns = starts[jnp.minimum(count, n_starts - 1)]
        if effort.most > 1 and dense:
            columns = jnp.where(count < n_starts, columns, shaken(best.point, key, count))
        elif effort.most > 1:
            columns = only_if(
                count >= n_starts, lambda _, d: swapped(*d), columns, (best.point, target, stale)
            )
        resume = effort.hot & (count >= n_starts) & (stale == 0) & ~best.converged  # it ran out of steps
        terms = model.with_kurtoses(jnp.where(resume, best.point.columns, columns), target)
        if effort.hot:  # but for the caller's own start
            terms = terms._replace(heat=jnp.where((count >= n_starts - 1) & ~resume, _HEAT, terms.heat))
        fit = levenberg_marquardt(model.LEAST_SQUARES, terms, target, max_steps, 1e-17 if double else 1e-5)
        # On a tie the earlier start stays, which may be the caller's.
        gained = fit.cost < 0.999 * best.cost
        lower = gained | (fit.converged & ~best.converged & (fit.cost < 1.001 * best.cost))
        if effort.hot:
            other = _differ(fit.point.columns, best.point.columns)
            rival = jnp.where(other, jnp.minimum(rival, jnp.maximum(fit.cost, best.cost)), rival)
        return Search(
            select(lower, fit, best),
            rival,
            count + 1,
            jnp.where(gained & (~resume | (fit.cost < best.cost / 2)), 0, stale + 1),
        )

    def unfinished(state: tuple[Search, Array]) -> Array:
        (best, _, count, stale), level = state
        hopeful = (count < n_starts - 1 + effort.most) & (stale < effort.patience)
        return hopeful & ((best.cost > level) | ~best.converged | (count < effort.least))

    zero = jnp.zeros_like(target.ridge)
    terms = Terms(starts[-1], jnp.zeros(starts.shape[-1], zero.dtype), zero)
    search = Search(
        Fit(terms, zero + jnp.inf, jnp.array(False)), zero + jnp.inf, skip.astype(int), jnp.array(0)
    )
    if effort.most > 1 or n_starts > 1:
        search, _ = iterate(
            unfinished, lambda s, d: (attempt(s[0], d), s[1]), (search, level), (target, starts, key)
        )
    else:
        search = attempt(*lax.stop_gradient((search, (target, starts, key))))
    terms = search.best.point._replace(heat=zero)
    return search._replace(best=search.best._replace(point=with_derivatives(_moved, terms, target, terms)))
