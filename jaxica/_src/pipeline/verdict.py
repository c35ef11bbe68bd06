"""The status of one mixture."""

import jax.numpy as jnp

from jaxica._src.algebra.limits import max_sources
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.status import Status
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Columns, Count, Flag


def first_of(*faults: tuple[Flag, Status]) -> Count:
    return jnp.select([fault for fault, _ in faults], [code.value for _, code in faults]).astype(jnp.int32)


def input_status(plan: Plan, statistics: Statistics) -> Count:
    limits = [max_sources(j, complex=plan.complex, method=plan.method) for j in range(1, plan.n_axes + 1)]
    return first_of(
        (~statistics.finite, Status.NOT_FINITE),
        (statistics.n_samples <= plan.n_axes, Status.NOT_DETERMINED),
        (jnp.asarray([0, *limits])[statistics.live.sum()] < plan.n_sources, Status.TOO_LITTLE_RANK),
    )


def usable_columns(plan: Plan, statistics: Statistics, columns: Columns) -> Columns:
    """Zero where the columns are not even a guess."""
    return jnp.where((input_status(plan, statistics) == 0) & jnp.isfinite(columns).all(), columns, 0)


def verdict(plan: Plan, statistics: Statistics, determined: Flag, converged: Flag) -> Count:
    """A search through samples that determine nothing may well not converge, but that is not the cause."""
    fault = input_status(plan, statistics)
    stuck = ~converged & (determined | (not statistics.sampled))
    own = first_of((stuck, Status.NOT_CONVERGED), (~determined, Status.NOT_DETERMINED))
    return jnp.where(fault == 0, own, fault)
