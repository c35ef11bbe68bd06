"""One mixture, from its statistics to its columns and the verdict on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.algebra.limits import max_sources
from jaxica._src.algebra.methods import algebraic_columns
from jaxica._src.diagnostics.determinacy import freedom, pairs_determined, sensitivity
from jaxica._src.linalg import norm, unit_columns
from jaxica._src.options import Plan
from jaxica._src.refine import model
from jaxica._src.refine.cumulant_fit import Effort, fit_cumulant, goal
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics.whitening import Statistics
from jaxica._src.status import Status

_LOOSEST = 0.2  # the predicted error, in radians, above which a column counts as not determined


class Estimate(NamedTuple):
    columns: Array
    """Unit columns in the whitened coordinates."""
    status: Array
    debug: Array


def _effort(plan: Plan, sampled: bool) -> Effort:
    if plan.method == "gamma":  # sampling noise can hide a stuck fit, so only other starts expose one
        return Effort(4, 16, hot=True) if sampled else Effort(1, 100, hot=True)
    return Effort(1, 1, hot=False)


def estimate(
    plan: Plan,
    statistics: Statistics,
    init: Array | None,
    noise: Array | None,
    key: Array,
    stay: bool = False,
) -> Estimate:
    """`init` is in the sensors' coordinates, and zero for a cold start. With `stay`, a fit has no other start."""
    n_axes, n_sources, sampled = plan.n_axes, plan.n_sources, statistics.spread is not None
    rank = statistics.live.sum()
    slack = freedom(rank, n_axes, n_sources, plan.complex).astype(statistics.scale.dtype)
    raw = sampled and not plan.whiten

    weighted = plan.fits and not raw and model.is_dense(statistics.from_white[:1].T * jnp.ones(n_sources))
    white = goal(statistics.cumulant, statistics.spread, statistics.count, n_sources, plan.complex, weighted)
    cumulant = statistics.sensor_cumulant() if raw else statistics.cumulant
    target = (
        goal(cumulant, None, statistics.count, n_sources, plan.complex, False).target if raw else white.target
    )
    level = (
        4 * slack * white.variance
        if sampled
        else jnp.zeros_like(slack)
        if noise is None
        else (2 * noise) ** 2
    )
    level = lax.stop_gradient(jnp.maximum(level, rounding_level(cumulant)))

    columns, converged = algebraic_columns(
        lax.stop_gradient(cumulant) if plan.fits else cumulant, plan, key, level**0.5
    )
    margin = jnp.inf
    if plan.fits:
        extra = jax.random.normal(key, (n_axes, n_sources - columns.shape[1]), columns.dtype)
        starts, skip = [jnp.concatenate([columns, unit_columns(extra)], axis=1)], jnp.array(False)
        if init is not None:
            starts.insert(0, unit_columns(init if raw else statistics.to_white @ init))
            skip = norm(starts[0], 0).min() == 0
        effort = Effort(1, 1, hot=False) if stay else _effort(plan, sampled)
        search = fit_cumulant(target, jnp.stack(starts[:1] if stay else starts), skip, effort, level, key)
        columns, converged, margin = (
            search.best.point.columns,
            search.best.converged,
            search.rival - search.best.cost,
        )
    if raw:
        columns = unit_columns(statistics.to_white @ columns)

    fixed, (target, size, variance) = lax.stop_gradient((columns, white))
    terms = model.with_kurtoses(fixed, target)
    misfit = model.misfit(terms, target)
    debug = jnp.zeros(3)
    if plan.method == "jade":
        determined = pairs_determined(terms.kurtoses * size, statistics.count, plan.complex)
    else:
        floor = variance + rounding_level(cumulant) / slack
        variance = jnp.maximum(misfit / slack, floor)
        sens = sensitivity(terms, target).max()
        determined = (sens * variance < _LOOSEST**2) & ~(margin < 4 * variance)
        debug = jnp.stack([sens, misfit / slack, floor])
    if not sampled and (plan.method == "gamma" or noise is not None):
        converged &= misfit <= (1 if plan.fits else 100) * level

    limits = [0] + [max_sources(j, complex=plan.complex, method=plan.method) for j in range(1, n_axes + 1)]
    faults = {
        Status.NOT_FINITE: ~statistics.finite,
        Status.NOT_DETERMINED: statistics.count <= n_axes,
        Status.TOO_LITTLE_RANK: jnp.asarray(limits)[rank] < n_sources,
        Status.NOT_CONVERGED: ~converged & (determined | (not sampled)),
    }
    status = jnp.where(determined, Status.OK.value, Status.NOT_DETERMINED.value)
    for code, fault in reversed(faults.items()):
        status = jnp.where(fault, code.value, status)
    return Estimate(columns, status.astype(jnp.int32), debug)
