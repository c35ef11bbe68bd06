"""One mixture, from its cumulant to its columns and their errors."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxica._src.fit import model
from jaxica._src.fit.goal import Goal, degrees_of_freedom, plain_goal, sampled_goal
from jaxica._src.numerics.keys import member_key
from jaxica._src.numerics.linalg import safe_sqrt, unit_columns
from jaxica._src.pipeline.columns import Found, find_columns, search_effort
from jaxica._src.pipeline.plan import Given, Plan
from jaxica._src.pipeline.verdict import usable_columns
from jaxica._src.result.status import Estimator
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Columns, Count, Flag, PerSource, Scalar
from jaxica._src.uncertainty.blocks import Errors
from jaxica._src.uncertainty.fit_errors import given_errors, sampled_errors


class Estimate(NamedTuple):
    columns: Columns
    """Unit columns in the whitened coordinates."""
    kurtoses: PerSource
    residual: Scalar
    errors: Errors
    converged: Flag
    estimator: Count | int


def _noise_level(goal: Goal, freedom: Scalar, noise: Scalar | None) -> Scalar:
    """The cost up to which a fit is as good as the cumulant allows: that of twice its expected error."""
    level = 4 * freedom * goal.variance if noise is None else (2 * noise.astype(freedom.dtype)) ** 2
    return lax.stop_gradient(jnp.maximum(level, rounding_level(level)))


def described(columns: Columns, statistics: Statistics) -> tuple[PerSource, Scalar]:
    """The kurtoses that suit the columns best, and the share of the cumulant that they leave."""
    goal = plain_goal(statistics.cumulant())
    terms = model.with_kurtoses(columns, goal.target)
    return terms.kurtoses * goal.size, safe_sqrt(model.misfit(terms, goal.target))


def _judged(
    plan: Plan, statistics: Statistics, goal: Goal, found: Found, level: Scalar, *, strict: bool
) -> tuple[Errors, Flag]:
    """The errors, and whether the search converged. If `strict`, that takes a misfit within the `level`."""
    freedom = degrees_of_freedom(statistics, plan.n_sources)
    terms = model.with_kurtoses(found.columns, goal.target)
    if found.kurtoses is not None:
        terms = terms._replace(kurtoses=found.kurtoses)
    if statistics.sampled:
        return sampled_errors(terms, goal, statistics, found.margin, freedom), found.converged
    misfit = model.misfit(terms, goal.target)
    errors = given_errors(
        terms, goal.target, statistics, found.margin, jnp.maximum(misfit, level / 4) / freedom
    )
    return errors, found.converged & ((misfit <= (1 if plan.fits else 100) * level) | (not strict))


def estimate(plan: Plan, statistics: Statistics, given: Given) -> Estimate:
    """The unit columns `a_r` of `C = sum_r k_r a_r a_r* a_r* a_r`, for the cumulant C of the `statistics`.

    JADE's errors are left at zero, for `second_opinion` to find.
    """
    cumulant, forward = statistics.cumulant(), statistics.from_sensors()
    goal = plain_goal(cumulant)
    if statistics.sampled:
        goal = sampled_goal(statistics, plan.n_sources, weighted=plan.weighted)
    level = _noise_level(goal, degrees_of_freedom(statistics, plan.n_sources), given.noise)
    effort = search_effort(plan, sampled=statistics.sampled)
    find = partial(find_columns, plan, effort=effort, level=level, key=member_key(given.key))

    if plan.whiten or not statistics.sampled:
        found = find(cumulant, goal.target, init=None if given.init is None else forward @ given.init)
    else:  # as printed: in the sensors' own units, and with no allowance for the blocks' levels
        raw = hermitian.transform(statistics._replace(blocks=None).cumulant(), statistics.to_sensors())
        found = find(raw, plain_goal(raw).target, init=given.init)
        found = found._replace(columns=unit_columns(forward @ found.columns), kurtoses=None)
    found = found._replace(columns=usable_columns(plan, statistics, found.columns))

    errors, converged = Errors(jnp.zeros(plan.n_sources, level.dtype), jnp.ones_like(level)), found.converged
    if plan.fits or plan.method != "jade":
        strict = plan.method == "gamma" or given.noise is not None
        errors, converged = _judged(plan, *lax.stop_gradient((statistics, goal, found)), level, strict=strict)
    estimator = (
        Estimator.CUMULANT_FIT
        if plan.fits
        else Estimator.JADE
        if plan.method == "jade"
        else Estimator.ALGEBRA
    )
    return Estimate(found.columns, *described(found.columns, statistics), errors, converged, estimator.value)
