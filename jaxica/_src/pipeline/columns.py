"""The search for the columns of one mixture: the algebra, then the fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.fit.model import Target
from jaxica._src.fit.search import fit_cumulant
from jaxica._src.numerics.linalg import norm, unit_columns
from jaxica._src.pipeline.algorithms import algebraic_columns
from jaxica._src.pipeline.plan import Plan
from jaxica._src.solvers.starts import Effort
from jaxica._src.types import Columns, Flag, PerSource, Quartic, Scalar


class Found(NamedTuple):
    columns: Columns
    converged: Flag
    margin: Scalar | float = jnp.inf
    """How much more the best fit with other columns costs."""
    kurtoses: PerSource | None = None
    """From a fit to the whitened cumulant."""


def search_effort(plan: Plan, *, sampled: bool) -> Effort:
    # Sampling noise can hide a stuck fit, so with samples only further starts expose one.
    if plan.method == "gamma":
        return Effort(least=4, most=12, patience=12) if sampled else Effort(most=100, patience=100)
    return Effort(least=20 if sampled else 1, most=20, patience=3) if plan.matrix_free else Effort()


def _algebraic_start(plan: Plan, cumulant: Quartic, level: Scalar, key: Array) -> Columns:
    columns, _ = algebraic_columns(lax.stop_gradient(cumulant), plan, key, level**0.5)
    if missing := plan.n_sources - columns.shape[1]:  # Remark 2: more sources than eigenmatrices
        extra = jax.random.normal(key, (len(columns), missing), columns.dtype)
        columns = jnp.concatenate([columns, unit_columns(extra)], axis=1)
    return columns


def find_columns(
    plan: Plan,
    cumulant: Quartic,
    target: Target,
    *,
    init: Columns | None,
    effort: Effort,
    level: Scalar,
    key: Array,
) -> Found:
    """`init` is zero for a cold start."""
    if not plan.fits:
        return Found(*algebraic_columns(cumulant, plan, key, level**0.5))
    starts = [] if init is None else [unit_columns(init)]
    starts.append(_algebraic_start(plan, cumulant, level, key))
    first = (norm(starts[0], 0).min() == 0).astype(int) if len(starts) > 1 else 0
    hot = plan.method == "gamma"
    search = fit_cumulant(
        target, jnp.stack(starts), first=first, effort=effort, hot=hot, level=level, key=key
    )
    best = search.best
    return Found(best.point.columns, best.converged, search.rival - best.cost, best.point.kurtoses)
