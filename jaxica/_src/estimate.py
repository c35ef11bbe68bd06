"""One mixture, from its statistics to its columns and the verdict on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.algebra.limits import max_sources
from jaxica._src.algebra.methods import algebraic_columns
from jaxica._src.diagnostics.determinacy import column_wasted, columns_determined, freedom, pairs_determined
from jaxica._src.linalg import norm, unit_columns
from jaxica._src.options import Plan
from jaxica._src.refine import model
from jaxica._src.refine.cumulant_fit import Effort, Goal, fit_cumulant, goal, plain_goal
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics.whitening import Statistics
from jaxica._src.status import Status

_FEWEST = 20  # samples for each axis, below which no estimate of the noise can be trusted


class Estimate(NamedTuple):
    columns: Array
    """Unit columns in the whitened coordinates, or zero where they are not `usable` even as a guess."""
    status: Array
    usable: Array


class _Found(NamedTuple):
    columns: Array
    converged: Array
    margin: Array | float = jnp.inf
    """How much more the best fit with other columns costs."""
    kurtoses: Array | None = None
    """From a fit to the whitened cumulant."""


def _effort(plan: Plan, sampled: bool) -> Effort:
    # Sampling noise can hide a stuck fit, so with samples only further starts expose one.
    if plan.method == "gamma":
        return Effort(4, 12, 12, hot=True) if sampled else Effort(1, 100, 100, hot=True)
    return Effort(20 if sampled else 1, 20, 3) if plan.matrix_free else Effort()


def _find(
    plan: Plan,
    cumulant: Array,
    target: model.Target,
    init: Array | None,
    effort: Effort | None,
    level: Array,
    key: Array,
) -> _Found:
    """The algebra, then the fit. With no `effort`, the fit descends from `init` alone."""
    if not plan.fits:
        return _Found(*algebraic_columns(cumulant, plan, key, level**0.5))
    starts, skip = [] if init is None else [unit_columns(init)], jnp.array(False)
    if effort is not None:
        columns = algebraic_columns(lax.stop_gradient(cumulant), plan, key, level**0.5)[0]
        if missing := plan.n_sources - columns.shape[1]:  # Remark 2: more sources than eigenmatrices
            extra = jax.random.normal(key, (len(columns), missing), columns.dtype)
            columns = jnp.concatenate([columns, unit_columns(extra)], axis=1)
        if init is not None:
            skip = norm(init, 0).min() == 0
        starts.append(columns)
    best, rival, *_ = fit_cumulant(target, jnp.stack(starts), skip, effort or Effort(), level, key)
    return _Found(best.point.columns, best.converged, rival - best.cost, best.point.kurtoses)


def _fit_status(
    plan: Plan, statistics: Statistics, white: Goal, found: _Found, usable: Array, level: Array, strict: bool
) -> Array:
    """With `strict`, a fit counts as converged only at the `level` of misfit that the noise explains."""
    if found.kurtoses is None:
        terms = model.with_kurtoses(found.columns, white.target)
    else:
        terms = model.Terms(found.columns, found.kurtoses, 0 * level)
    misfit, slack = model.misfit(terms, white.target), freedom(statistics, plan.n_sources)
    sampled = statistics.spread is not None
    if plan.method == "jade" and not plan.fits:
        kurtoses = terms.kurtoses * white.size
        determined = pairs_determined(kurtoses, statistics.n_samples, plan.complex) | (plan.n_sensors == 1)
        determined &= ~column_wasted(found.columns, statistics)
    else:
        # Theory misses heavy tails and correlated samples, and the misfit has few degrees of freedom and
        # counts a real recording's departure from the model as noise: their geometric mean beats both.
        variance = jnp.maximum(misfit, level / 8) / slack
        variance = jnp.sqrt(variance) * jnp.sqrt(white.variance) if sampled else variance
        determined = columns_determined(terms, white.target, statistics, variance) & ~(
            found.margin < 4 * variance
        )
    determined &= usable & (statistics.n_samples >= _FEWEST * plan.n_axes)
    converged = found.converged & (misfit <= (1 if plan.fits else 100) * level if strict else True)
    status = jnp.where(determined, Status.OK.value, Status.NOT_DETERMINED.value)
    return jnp.where(~converged & (determined | strict), Status.NOT_CONVERGED.value, status)


def _input_status(plan: Plan, statistics: Statistics) -> Array:
    limits = [max_sources(j, complex=plan.complex, method=plan.method) for j in range(1, plan.n_axes + 1)]
    status = jnp.array(Status.OK.value)
    for fault, code in (  # the last that applies is reported
        (jnp.asarray([0, *limits])[statistics.live.sum()] < plan.n_sources, Status.TOO_LITTLE_RANK),
        (statistics.n_samples <= plan.n_axes, Status.NOT_DETERMINED),
        (~statistics.finite, Status.NOT_FINITE),
    ):
        status = jnp.where(fault, code.value, status)
    return status


def estimate(
    plan: Plan,
    statistics: Statistics,
    init: Array | None,
    noise: Array | None,
    key: Array,
    stay: bool = False,
) -> Estimate:
    """`init` is in the sensors' coordinates, and zero for a cold start. With `stay`, a fit has no other."""
    sampled = statistics.spread is not None
    raw = sampled and not plan.whiten
    weighted = plan.fits and not raw and model.is_dense(plan.n_axes, plan.n_sources, plan.complex)
    white = goal(statistics, plan.n_sources, weighted)
    cumulant, target = statistics.cumulant, white.target
    if raw:
        cumulant = statistics.sensor_cumulant()
        target = plain_goal(cumulant).target
    elif init is not None:
        init = statistics.to_white @ init

    level = 4 * freedom(statistics, plan.n_sources) * white.variance
    level = level if noise is None else (2 * noise.astype(level.dtype)) ** 2
    level = lax.stop_gradient(jnp.maximum(level, rounding_level(cumulant)))
    found = _find(plan, cumulant, target, init, None if stay else _effort(plan, sampled), level, key)
    if raw:
        found = found._replace(columns=unit_columns(statistics.to_white @ found.columns), kurtoses=None)
    fault = _input_status(plan, statistics)
    usable = (fault != Status.NOT_FINITE.value) & (fault != Status.TOO_LITTLE_RANK.value)
    usable &= jnp.isfinite(found.columns).all()
    found = found._replace(columns=jnp.where(usable, found.columns, 0))
    strict = not sampled and (plan.method == "gamma" or noise is not None)
    status = _fit_status(plan, *lax.stop_gradient((statistics, white, found)), usable, level, strict)
    return Estimate(
        found.columns, jnp.where(fault == Status.OK.value, status, fault).astype(jnp.int32), usable
    )
