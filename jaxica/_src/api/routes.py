"""The ways from a batch of recordings to its `Mixture`."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.algebra.limits import max_sources
from jaxica._src.api.count import count_sources
from jaxica._src.api.moments import Moments, in_parts, statistics_of
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.host import by_count
from jaxica._src.pipeline.assemble import assemble
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status
from jaxica._src.statistics.central import Statistics, measure
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import AnyArray, KeyWords, Mask, Samples

_SMALL_MOMENTS = 2500  # numbers


def _from_statistics(statistics: Statistics, init: Array | None, key: KeyWords, *, plan: Plan) -> Mixture:
    return assemble(plan, whiten(statistics), init=init, key=key)


def _from_samples(y: Samples, mask: Mask, init: Array | None, key: KeyWords, *, plan: Plan) -> Mixture:
    statistics = whiten(measure(y, mask, n_axes=plan.n_axes))
    return assemble(
        plan, statistics, init=init, key=key, y=y if plan.refine == "likelihood" else None, mask=mask
    )


def identify_planned(
    y: AnyArray | Moments, mask: AnyArray | None, init: AnyArray | None, key: AnyArray | None, plan: Plan
) -> Mixture:
    """In two stages, unless a batch of moments would rival the samples in size. The second takes more members
    at a time, and is not compiled again for another length."""
    if not isinstance(y, Moments) and plan.refine != "likelihood" and in_parts(y, mask):
        y = Moments.of(y, mask=mask)
    if isinstance(y, Moments):
        batch = y.shape[:-1]
        statistics = over_batch(statistics_of, batch, y, n_axes=plan.n_axes)
    else:
        batch, bulk = y.shape[:-2], dimension(plan.n_axes, plan.complex) ** 2
        if plan.refine == "likelihood" or (bulk > _SMALL_MOMENTS and 16 * bulk > y.shape[-2] * y.shape[-1]):
            return over_batch(_from_samples, batch, y, mask, init, key, plan=plan)
        statistics = over_batch(measure, batch, y, mask, n_axes=plan.n_axes)
    return over_batch(_from_statistics, batch, statistics, init, key, plan=plan)


def identify_counted(
    y: AnyArray,
    mask: AnyArray | None,
    key: AnyArray | None,
    plan_for: Callable[[int], Plan],
    **asked: str | None,
) -> tuple[Mixture, Plan]:
    """Each member with its own count. The result keeps the options as `asked`, since members may differ."""
    limit = max_sources(y.shape[-2], complex=jnp.iscomplexobj(y), method=str(asked["method"]))
    counts = np.asarray(count_sources(y, mask=mask))

    def group(
        n_sources: int, counts: np.ndarray, y: np.ndarray, mask: np.ndarray, key: np.ndarray
    ) -> Mixture:
        mixture = jax.device_get(identify_planned(y, mask, None, key, plan_for(n_sources)))
        doubtful = mixture.ok & (counts != n_sources)  # none, or more than can be identified
        changes: dict = {"status": np.where(doubtful, Status.NOT_DETERMINED.value, mixture.status), **asked}
        for name in "mixing", "unmixing", "autocumulants", "deviations", "n_sources":
            changes[name] = (getattr(mixture, name).T * (counts > 0)).T
        return dataclasses.replace(mixture, **changes)

    clipped = np.clip(counts, 1, limit)
    return by_count(group, clipped, counts, y, mask, key), plan_for(int(clipped.max(initial=1)))
