"""`n_sources="auto"`: each member with its own count."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxica._src.algebra.limits import max_sources
from jaxica._src.api.count import counted
from jaxica._src.api.routes import identify_planned
from jaxica._src.execution.host import by_count
from jaxica._src.pipeline.plan import FEW_SENSORS, Given, Plan
from jaxica._src.result.advice import WRONG_MODEL
from jaxica._src.result.mixture import Mixture, with_padding_unknown
from jaxica._src.result.status import Status
from jaxica._src.types import AnyArray
from jaxica._src.uncertainty.count import Tally


def identify_counted(
    y: AnyArray, mask: AnyArray | None, given: Given, plan_for: Callable[[int], Plan], **asked: str | None
) -> tuple[Mixture, Plan]:
    """The result keeps the options as `asked`, since members may differ.

    Data that no few sources explain, as most real recordings of many sensors, get a source for each sensor.
    """
    plan = plan_for(1)
    method = "phi" if plan.timed and asked["method"] == "auto" else str(asked["method"])
    limit = max_sources(plan.n_sensors, complex=plan.complex, method=method)
    tally = jax.device_get(counted(y, mask, screen=plan.screen, statistics=plan.statistics))  # type: ignore[arg-type]
    bound = ~tally.complete | (tally.n_sources > limit)

    def group(
        n_sources: int, tally: Tally, bound: Array, y: AnyArray, mask: AnyArray, given: Given
    ) -> Mixture:
        mixture = jax.device_get(identify_planned(y, mask, given, plan_for(n_sources)))
        usable, found = (
            ~np.isin(mixture.status, (Status.NOT_FINITE, Status.TOO_LITTLE_RANK)),
            bound | (tally.n_sources > 0),
        )
        status = np.where(
            usable & ~found,
            Status.NOT_DETERMINED,
            np.where(usable & bound, Status.MORE_SOURCES, mixture.status),
        )
        changes: dict = {"status": status.astype(np.int32), **asked}
        for name in "mixing", "unmixing", "autocumulants", "deviations", "n_sources", "track", "errors":
            changes[name] = (getattr(mixture, name).T * found).T
        return dataclasses.replace(mixture, **changes)

    counts = np.clip(tally.n_sources, 1, limit)
    square = bound & ((counts < tally.rank) | (tally.n_sources > limit) | (y.shape[-2] > FEW_SENSORS))
    counts = np.where(square, tally.rank, counts)
    mixture = jax.device_get(by_count(group, counts, tally, bound, y, mask, given))
    doubtful = (mixture.errors >= np.asarray(given.tolerance)[..., None]).any(-1)
    if (again := (bound | (mixture.misfit > WRONG_MODEL)) & doubtful & (counts > tally.rank)).any():
        counts, bound = np.where(again, tally.rank, counts), bound | again
        mixture = by_count(group, counts, tally, bound, y, mask, given)
    return jax.device_put(with_padding_unknown(mixture)), plan_for(int(counts.max(initial=1)))
