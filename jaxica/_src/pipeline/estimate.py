"""One mixture, from its statistics to its columns and the verdict on them."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.fit.goal import Goal, plain_goal, sampled_goal
from jaxica._src.numerics.linalg import unit_columns
from jaxica._src.pipeline.columns import find_columns, search_effort
from jaxica._src.pipeline.determinacy import freedom
from jaxica._src.pipeline.plan import Plan
from jaxica._src.pipeline.verdict import fit_status, input_status
from jaxica._src.result.status import Status
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Columns, Count, Flag, Scalar


class Estimate(NamedTuple):
    columns: Columns
    """Unit columns in the whitened coordinates, or zero where they are not `usable` even as a guess."""
    status: Count
    usable: Flag


def _noise_level(plan: Plan, statistics: Statistics, goal: Goal, noise: Scalar | None) -> Scalar:
    """The cost up to which a fit is as good as the cumulant allows: that of twice its expected error."""
    level = 4 * freedom(statistics, plan.n_sources) * goal.variance
    level = level if noise is None else (2 * noise.astype(level.dtype)) ** 2
    return lax.stop_gradient(jnp.maximum(level, rounding_level(level)))


def estimate(
    plan: Plan,
    statistics: Statistics,
    *,
    init: Inexact[Array, "sensors R"] | None,
    noise: Scalar | None,
    key: Array,
    stay: bool = False,
) -> Estimate:
    """The unit columns `a_r` of `C = sum_r k_r a_r a_r* a_r* a_r`, for the cumulant C of the `statistics`.

    `init` is in the sensors' coordinates, and zero for a cold start. With `stay`, a fit has no other.
    """
    cumulant, forward = statistics.cumulant(), statistics.frame.forward * statistics.scale()
    goal = plain_goal(cumulant)
    if statistics.sampled:
        goal = sampled_goal(statistics, plan.n_sources, weighted=plan.weighted)
    level = _noise_level(plan, statistics, goal, noise)
    effort = None if stay else search_effort(plan, sampled=statistics.sampled)
    find = partial(find_columns, plan, effort=effort, level=level, key=key)

    if plan.whiten or not statistics.sampled:
        found = find(cumulant, goal.target, init=None if init is None else forward @ init)
    else:  # as printed: in the sensors' own units
        raw = hermitian.transform(cumulant, statistics.to_sensors())
        found = find(raw, plain_goal(raw).target, init=init)
        found = found._replace(columns=unit_columns(forward @ found.columns), kurtoses=None)

    fault = input_status(plan, statistics)
    usable = (fault != Status.NOT_FINITE.value) & (fault != Status.TOO_LITTLE_RANK.value)
    usable &= jnp.isfinite(found.columns).all()
    found = found._replace(columns=jnp.where(usable, found.columns, 0))
    strict = not statistics.sampled and (plan.method == "gamma" or noise is not None)
    status = fit_status(
        plan, *lax.stop_gradient((statistics, goal, found)), usable=usable, level=level, strict=strict
    )
    return Estimate(
        found.columns, jnp.where(fault == Status.OK.value, status, fault).astype(jnp.int32), usable
    )
