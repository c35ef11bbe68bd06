"""Fit the model to the cumulant, from as many starts as it takes, and differentiate the result."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Inexact

from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.loops import only_if
from jaxica._src.fit import model
from jaxica._src.fit.model import Target, Terms
from jaxica._src.fit.restarts import shaken, swapped
from jaxica._src.numerics.linalg import real_rows, squared
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.implicit import implicit_root, linear_solve, with_derivatives
from jaxica._src.solvers.levenberg import Fit, levenberg_marquardt
from jaxica._src.solvers.starts import Effort, Search, best_of_starts
from jaxica._src.types import Columns, Count, Flag, Operator, Scalar

_HEAT = 0.01  # the ridge at which a hot descent begins


def _differ(first: Terms, second: Terms) -> Flag:
    """Whether some column of one is 20 degrees from all those of the other."""
    return squared(first.columns.conj().T @ second.columns).max(0).min() < 0.88


def _stationary(u: Array, parameters: tuple[Target, Terms]) -> Array:
    target, terms = parameters

    def objective(u: Array) -> Scalar:
        idle = (model.stiff_directions(terms, target)[1:] * u).sum(1)
        return model.cost(model.retract(terms, u, target), target) + squared(idle).sum()

    return jax.grad(objective)(u)


def _solve(operator: Operator, b: Array, parameters: tuple[Target, Terms]) -> Array:
    """At a minimum, the `operator` is twice the matrix of the fit's own Newton steps."""
    target, terms = parameters
    newton = model.linearize(terms, jnp.array(True), target)[1]
    if callable(newton):
        return linear_solve(operator, b)
    return solve_definite(2 * newton, b.ravel()).reshape(b.shape)


def _moved(target: Target, terms: Terms) -> Terms:
    u = implicit_root(_stationary, jnp.zeros_like(real_rows(terms.columns)), (target, terms), _solve)
    return model.retract(terms, u, target)


def descend(terms: Terms, target: Target, *, hot: bool) -> Fit:
    double, dense = epsilon(terms.columns) < 1e-10, model.is_dense(terms.columns)
    max_steps = 300 if hot or (double and dense) else 60 if dense else 30
    return levenberg_marquardt(model.LEAST_SQUARES, terms, target, max_steps, 1e-17 if double else 1e-5)


def _restart(columns: Columns, needed: Flag, search: Search, target: Target, key: Array) -> Columns:
    if model.is_dense(columns):
        return jnp.where(needed, shaken(search.best.point, key, search.attempts), columns)
    return only_if(needed, lambda _, data: swapped(*data), columns, (search.best.point, target, search.stale))


def fit_cumulant(
    target: Target,
    starts: Inexact[Array, "K J R"],
    *,
    first: Count | int,
    effort: Effort,
    hot: bool,
    level: Scalar,
    key: Array,
) -> Search:
    """Minimize `|C - sum_r k_r b_r b_r^T|^2` over the kurtoses k and the columns a, with `b = outer(a)`.

    It descends from each of `starts[first:]`, then from variations of the best fit, until one costs no more
    than `level` or the `effort` is spent. A `hot` descent begins with a ridge that fades, which suits a start
    far from the answer: the last of `starts` is taken to be one.
    """
    last = len(starts) - 1

    def attempt(search: Search, data: tuple[Target, Array, Array]) -> tuple[Fit, Flag]:
        target, starts, key = data
        columns, restarting = starts[jnp.minimum(search.attempts, last)], search.attempts > last
        if effort.most > 1:
            columns = _restart(columns, restarting, search, target, key)
        resumed = hot & restarting & (search.stale == 0) & ~search.best.converged  # it ran out of steps
        terms = model.with_kurtoses(jnp.where(resumed, search.best.point.columns, columns), target)
        if hot:
            terms = terms._replace(heat=jnp.where((search.attempts >= last) & ~resumed, _HEAT, terms.heat))
        return descend(terms, target, hot=hot), resumed

    cold = jnp.zeros_like(target.ridge)
    blank = Terms(starts[last], jnp.zeros(starts.shape[-1], cold.dtype), cold)
    search = best_of_starts(
        attempt,
        blank,
        (target, starts, key if effort.most > 1 else None),  # no kernel takes a key
        effort._replace(most=effort.most + last),
        level,
        first=first,
        differ=_differ if hot else None,
    )
    terms = search.best.point._replace(heat=cold)
    return search._replace(best=search.best._replace(point=with_derivatives(_moved, terms, target, terms)))
