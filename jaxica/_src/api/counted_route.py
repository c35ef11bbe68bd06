"""`n_sources="auto"`: each member with its own count."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxica._src.algebra.limits import max_sources
from jaxica._src.api.count import counted
from jaxica._src.api.routes import identify_planned
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.host import by_count, redone
from jaxica._src.pipeline.mixtures import from_statistics, least_kurtosis
from jaxica._src.pipeline.plan import FEW_SENSORS, Given, Plan
from jaxica._src.result.advice import WRONG_MODEL
from jaxica._src.result.mixture import Mixture, with_padding_unknown
from jaxica._src.result.status import Status
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import AnyArray
from jaxica._src.uncertainty.count import Tally
from jaxica._src.uncertainty.further import MOST_FURTHER, further_sources

_FAINT = 1 / 3  # of the weakest source's kurtosis: a count is sure if a further eigenvalue of that would show


class _Members(NamedTuple):
    tally: Tally
    moments: Statistics | None
    y: AnyArray
    mask: AnyArray | None
    given: Given


def _first_guess(members: _Members, plan: Plan) -> Mixture:
    _, moments, y, mask, given = members
    if moments is None or plan.inverts or plan.refine == "likelihood":
        return jax.device_get(identify_planned(y, mask, given, plan))
    return jax.device_get(over_batch(from_statistics, (len(y),), moments, given, plan=plan))


def _could_hide_one(members: _Members, mixture: Mixture) -> np.ndarray:
    """Whether the noise is too strong to show that no column stands for two sources. While an axis is
    spare, whitening would have set the two apart."""
    floors, n_sources = members.tally.floor, mixture.mixing.shape[-1]
    full = np.asarray((mixture.rank > 1) & (mixture.rank <= n_sources))
    if not full.any():
        return full
    least = over_batch(least_kurtosis, mixture.status.shape, members.moments, mixture.mixing)
    return full & (_FAINT * np.asarray(least) < floors[:, min(n_sources, floors.shape[1] - 1)])


def _identified(members: _Members, plan: Plan, asked: dict) -> tuple[Mixture, np.ndarray]:
    """Members of one count, and how many further sources each shows."""
    mixture, tally, moments = _first_guess(members, plan), members.tally, members.moments
    usable = ~np.isin(mixture.status, (Status.NOT_FINITE, Status.TOO_LITTLE_RANK))
    found = ~tally.complete | (tally.n_sources > 0)
    errors, more = np.asarray(mixture.errors), np.zeros(len(found), np.int32)
    whole = usable & found & tally.complete & (errors.max(1) < np.pi / 4)  # or it is no start for a fit
    bound = ~tally.complete
    if moments is not None and whole.any():
        bound = bound | (mixture.ok & _could_hide_one(members, mixture))
        if plan.n_sources < max_sources(plan.n_sensors, complex=plan.complex):
            further = jax.device_get(over_batch(further_sources, found.shape, moments, mixture.mixing))
            errors = np.minimum(np.hypot(errors, further.gaps * whole[:, None]), np.pi / 2)
            more = further.n_sources * whole

    vague = ~found | (mixture.ok & (errors >= members.given.tolerance[:, None]).any(1))
    status = np.select(
        [~usable, vague & tally.complete, bound],
        [mixture.status, Status.NOT_DETERMINED, Status.MORE_SOURCES],
        mixture.status,
    )
    changes = {"status": status.astype(np.int32), "errors": errors, **asked}
    for name in "mixing", "unmixing", "autocumulants", "deviations", "n_sources", "track":
        changes[name] = (getattr(mixture, name).T * found).T
    return dataclasses.replace(mixture, **changes), more


def _settled(members: _Members, *, plan_for: Callable[[int], Plan], limit: int, asked: dict) -> Mixture:
    """Data that no few sources explain, as most real recordings of many sensors, get a source for each."""

    def revised(count: int, group: _Members) -> Mixture:
        (mixture, more), tally = _identified(group, plan_for(count), asked), group.tally
        doubtful = (mixture.errors >= group.given.tolerance[:, None]).any(1)
        unfit = ~tally.complete | (mixture.misfit > WRONG_MODEL)
        wrong = unfit & doubtful & (count > tally.rank) & (more == 0)
        tally = tally._replace(
            n_sources=np.where(wrong, tally.rank, count + more),  # type: ignore[arg-type]
            complete=~wrong & (more < MOST_FURTHER),
        )
        again = partial(_settled, plan_for=plan_for, limit=limit, asked=asked)
        return redone(again, wrong | (more > 0), mixture, group._replace(tally=tally))

    tally = members.tally
    over, counts = tally.n_sources > limit, np.clip(tally.n_sources, 1, limit)
    bound = ~tally.complete | over
    square = bound & ((counts < tally.rank) | over | (members.y.shape[-2] > FEW_SENSORS))
    members = members._replace(tally=tally._replace(complete=~bound))
    return by_count(revised, np.where(square, tally.rank, counts), members)


def identify_counted(
    y: AnyArray, mask: AnyArray | None, given: Given, plan_for: Callable[[int], Plan], **asked: str | None
) -> tuple[Mixture, Plan]:
    """The result keeps the options as `asked`, since members may differ."""
    plan = plan_for(1)
    method = "phi" if plan.timed and asked["method"] == "auto" else str(asked["method"])
    limit = max_sources(plan.n_sensors, complex=plan.complex, method=method)
    tally, moments = jax.device_get(counted(y, mask, screen=plan.screen, statistics=plan.statistics))  # type: ignore[arg-type]
    mixture = _settled(_Members(tally, moments, y, mask, given), plan_for=plan_for, limit=limit, asked=asked)
    return jax.device_put(with_padding_unknown(mixture)), plan_for(mixture.mixing.shape[-1])
