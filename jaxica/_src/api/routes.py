"""The ways from a batch of recordings to its `Mixture`."""

from functools import partial

import jax
import numpy as np

from jaxica._src.api.moments import Moments, in_parts, measured, statistics_of
from jaxica._src.execution.dispatch import Stage, in_stages, is_traced, over_batch
from jaxica._src.execution.memory import on_a_cpu
from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.pipeline.mixtures import (
    final_opinion,
    first_opinion,
    from_moments,
    from_samples,
    from_statistics,
)
from jaxica._src.pipeline.plan import FEW_SENSORS, Given, Plan
from jaxica._src.pipeline.time_structure import from_tiles
from jaxica._src.result.mixture import Mixture
from jaxica._src.statistics.central import Statistics, measure
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.outliers import screened
from jaxica._src.types import AnyArray, Mask, Samples

_SMALL_MOMENTS = 25_000  # numbers


def _statistics(y: Samples, mask: Mask, *, screen: bool) -> Statistics:
    return measure(screened(y, mask, len(y), screen=screen))


def _from_moments(moments: Moments, given: Given, *, plan: Plan) -> Mixture:
    statistics = partial(statistics_of, moments, screen=plan.screen)
    whole = statistics(n_axes=plan.n_sensors)
    return from_moments(
        whole if plan.n_axes == plan.n_sensors else statistics(n_axes=plan.n_axes), whole, given, plan=plan
    )


def read_in_parts(y: AnyArray, mask: AnyArray | None) -> bool:
    """Whether a recording goes through its moments. One that is only long does while those are small."""
    return in_parts(y, mask) and (
        isinstance(y, jax.Array) or y.shape[-2] * (1 + np.iscomplexobj(y)) <= FEW_SENSORS
    )


def all_statistics(y: AnyArray, mask: AnyArray | None, *, screen: bool) -> Statistics:
    if not in_parts(y, mask):
        return over_batch(_statistics, y.shape[:-2], y, mask, screen=screen)
    return over_batch(
        statistics_of, y.shape[:-2], measured(y, mask, screen=screen), n_axes=y.shape[-2], screen=screen
    )


def _with_late_fit(y: AnyArray, mask: AnyArray | None, given: Given, plan: Plan) -> Mixture:
    """`from_samples`, whose cumulant fit is not compiled until a member needs it."""
    first = over_batch(first_opinion, y.shape[:-2], y, mask, given, plan=plan)
    if not is_traced(first) and not np.asarray(first.suspect).any():
        return first.mixture
    return over_batch(final_opinion, y.shape[:-2], y, mask, first, given, plan=plan)


def identify_planned(y: AnyArray | Moments, mask: AnyArray | None, given: Given, plan: Plan) -> Mixture:
    """Algorithms 1 to 3 go in two stages, unless a batch of moments would rival the samples in size. The
    second takes more members at a time, and is not compiled again for another length."""
    batch = given.tolerance.shape
    if isinstance(y, Moments) and plan.inverts:
        return over_batch(_from_moments, batch, y, given, plan=plan)
    if isinstance(y, Moments):
        return over_batch(
            from_statistics,
            batch,
            over_batch(statistics_of, batch, y, n_axes=plan.n_axes, screen=plan.screen),
            given,
            plan=plan,
        )
    if plan.timed:
        return over_batch(from_tiles, batch, y, mask, given, plan=plan)
    if plan.method == "jade" and plan.refine != "likelihood" and read_in_parts(y, mask):
        return over_batch(_from_moments, batch, measured(y, mask, screen=plan.screen), given, plan=plan)
    if plan.falls_back and on_a_cpu() and not is_traced(y, mask, given):
        return _with_late_fit(y, mask, given, plan)
    bulk = N_BLOCKS * dimension(plan.n_axes, plan.complex) ** 2
    bulky = bulk > _SMALL_MOMENTS and 4 * bulk > y.shape[-2] * y.shape[-1] and not in_parts(y, mask)
    if plan.inverts or plan.refine == "likelihood" or bulky:
        return over_batch(from_samples, batch, y, mask, given, plan=plan)
    if in_parts(y, mask):
        return over_batch(
            from_statistics, batch, all_statistics(y, mask, screen=plan.screen), given, plan=plan
        )
    stages = Stage(_statistics, {"screen": plan.screen}), Stage(from_statistics, {"plan": plan})
    return in_stages(*stages, batch, (y, mask), (given,))
