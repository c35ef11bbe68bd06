"""The status of one mixture."""

import jax.numpy as jnp
from jax import Array

from jaxica._src.algebra.limits import max_sources
from jaxica._src.fit import model
from jaxica._src.fit.goal import Goal
from jaxica._src.pipeline.columns import Found
from jaxica._src.pipeline.determinacy import column_wasted, columns_determined, freedom, pairs_determined
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.status import Status
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Flag, Scalar

_FEWEST = 20  # samples for each axis, below which no estimate of the noise can be trusted


def fit_status(
    plan: Plan,
    statistics: Statistics,
    white: Goal,
    found: Found,
    *,
    usable: Flag,
    level: Scalar,
    strict: bool,
) -> Array:
    """With `strict`, a fit counts as converged only at the `level` of misfit that the noise explains."""
    if found.kurtoses is None:
        terms = model.with_kurtoses(found.columns, white.target)
    else:
        terms = model.Terms(found.columns, found.kurtoses, 0 * level)
    misfit, slack = model.misfit(terms, white.target), freedom(statistics, plan.n_sources)
    if plan.method == "jade" and not plan.fits:
        kurtoses = terms.kurtoses * white.size
        determined = pairs_determined(kurtoses, statistics.n_samples, plan.complex) | (plan.n_sensors == 1)
        determined &= ~column_wasted(found.columns, statistics)
    else:
        # Theory misses heavy tails and correlated samples, and the misfit has few degrees of freedom and
        # counts a real recording's departure from the model as noise: their geometric mean beats both.
        variance = jnp.maximum(misfit, level / 8) / slack
        variance = jnp.sqrt(variance) * jnp.sqrt(white.variance) if statistics.sampled else variance
        determined = columns_determined(terms, white.target, statistics, variance) & ~(
            found.margin < 4 * variance
        )
    determined &= usable & (statistics.n_samples >= _FEWEST * plan.n_axes)
    converged = found.converged & (misfit <= (1 if plan.fits else 100) * level if strict else True)
    status = jnp.where(determined, Status.OK.value, Status.NOT_DETERMINED.value)
    return jnp.where(~converged & (determined | strict), Status.NOT_CONVERGED.value, status)


def input_status(plan: Plan, statistics: Statistics) -> Array:
    limits = [max_sources(j, complex=plan.complex, method=plan.method) for j in range(1, plan.n_axes + 1)]
    status = jnp.array(Status.OK.value)
    for fault, code in (  # the last that applies is reported
        (jnp.asarray([0, *limits])[statistics.live.sum()] < plan.n_sources, Status.TOO_LITTLE_RANK),
        (statistics.n_samples <= plan.n_axes, Status.NOT_DETERMINED),
        (~statistics.finite, Status.NOT_FINITE),
    ):
        status = jnp.where(fault, code.value, status)
    return status
