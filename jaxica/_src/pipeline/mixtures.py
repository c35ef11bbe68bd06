"""The ways from one recording to its `Mixture`."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxica._src.execution.loops import select
from jaxica._src.execution.samples import evened
from jaxica._src.execution.tiles import tiled
from jaxica._src.numerics.linalg import nonzero, norm, squared, unit_columns
from jaxica._src.pipeline.assemble import assemble
from jaxica._src.pipeline.estimate import Estimate, described, estimate
from jaxica._src.pipeline.plan import TOLERANCE, Given, Plan
from jaxica._src.pipeline.samples import infomax_estimate, likelihood_estimate
from jaxica._src.pipeline.unmixing import pseudo_inverse
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status
from jaxica._src.statistics.central import Statistics, measure
from jaxica._src.statistics.frame import survey
from jaxica._src.statistics.outliers import Screened, screened
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import Basis, Columns, Flag, Mask, Samples, Scalar
from jaxica._src.uncertainty.blocks import Errors
from jaxica._src.uncertainty.cross import Cross, cross_of_samples, cross_of_statistics
from jaxica._src.uncertainty.second_opinion import (
    jade_errors,
    outside_variances,
)


def from_statistics(statistics: Statistics, given: Given, *, plan: Plan) -> Mixture:
    statistics, given = (
        whiten(statistics) if statistics.sampled else statistics,
        given.usable(statistics.frame),
    )
    return assemble(plan, statistics, estimate(plan, statistics, given), given)


def least_kurtosis(statistics: Statistics, mixing: Columns) -> Scalar:
    """In magnitude, among the columns of `mixing`, in the units of the whitened cumulant's eigenvalues."""
    statistics = whiten(statistics)
    return jnp.abs(described(unit_columns(statistics.from_sensors() @ mixing), statistics)[0]).min()


def _suspect(mixture: Mixture, errors: Errors) -> Flag:
    """Whether a bias or a Gaussian column shows."""
    poor = errors.biased | (mixture.errors.max() > jnp.pi / 4)
    return poor & ~jnp.asarray(errors.drifts) & (norm(mixture.mixing) > 0)


def _or_the_fit(
    mixture: Mixture, suspect: Flag, whole: Callable[[], Statistics], given: Given, plan: Plan
) -> Mixture:
    """Noise biases a method that inverts the mixture, and not the fit to the cumulant of all the sensors. So
    where the mixture is `suspect`, that fit is made too.

    If it fits, the smaller errors win. But errors are cautious where a source is nearly Gaussian, so a fit
    that is poor too must also show a bias: the squared gap between the two is that of the bias plus the fit's
    variance.
    """

    def better() -> Mixture:
        # On an accelerator every member takes this branch, and `tiled` puts them on lanes.
        fit = tiled(
            partial(from_statistics, plan=plan._replace(method="phi", refine="cumulant")), whole(), given
        )
        fit = dataclasses.replace(fit, method=mixture.method, refine=mixture.refine)
        gaps = 1 - squared(mixture.mixing.conj().T @ fit.mixing).max(0)
        own = jnp.sin(fit.errors) ** 2
        sure = ((gaps / own).mean() > 2) | (fit.errors.max() < TOLERANCE)
        wins = sure & (fit.misfit < 2) & (own.sum() < (jnp.sin(mixture.errors) ** 2).sum())
        return select(wins & (fit.status != Status.NOT_CONVERGED.value), fit, mixture)

    return lax.cond(suspect, better, lambda: mixture)


def _jade_judged(plan: Plan, found: Estimate, cross: Cross) -> Estimate:
    """After a fit, what remains to add is the error of the principal axes."""
    cross = lax.stop_gradient(cross)
    if not plan.fits:
        return found._replace(errors=jade_errors(cross))
    variances = found.errors.variances + outside_variances(cross)
    return found._replace(errors=found.errors._replace(variances=variances))


def _sources_of(columns: Columns) -> tuple[Columns, Basis]:
    """The white columns and their inverse, for sources of unit variance."""
    unmixing = pseudo_inverse(lax.stop_gradient(columns))
    deviations = nonzero(norm(unmixing, 1))
    return columns * deviations, unmixing / deviations[:, None]


def from_moments(principal: Statistics, whole: Statistics, given: Given, *, plan: Plan) -> Mixture:
    """JADE in the `principal` axes, checked against the statistics of all the sensors."""
    statistics, given = whiten(principal), given.usable(principal.frame)
    found = estimate(plan, statistics, given)
    (columns, unmixing), white = (
        _sources_of(found.columns),
        statistics if whole is principal else whiten(whole),
    )
    mixing = statistics.frame.backward @ columns / white.scale()
    cross = cross_of_statistics(white, mixing, unmixing @ statistics.frame.forward * white.scale())
    found = _jade_judged(plan, found, cross)
    mixture = assemble(plan, statistics, found, given)
    if not plan.falls_back:
        return mixture
    return _or_the_fit(mixture, _suspect(mixture, found.errors), lambda: whole, given, plan)


class FirstOpinion(NamedTuple):
    mixture: Mixture
    suspect: Flag
    whole: Screened
    """In all the sensors' axes. It holds no sample, so that none is copied."""


def first_opinion(y: Samples, mask: Mask, given: Given, *, plan: Plan) -> FirstOpinion:
    whole = kept = screened(y, mask, plan.n_sensors if plan.falls_back else plan.n_axes, screen=plan.screen)
    if len(kept.survey.frame.forward) > plan.n_axes:
        kept = kept._replace(survey=survey(kept.y, kept.mask, plan.n_axes))
    given, refined = given.usable(kept.survey.frame), None
    if plan.method == "infomax":
        statistics, found = infomax_estimate(plan, kept, given)
    else:
        statistics = whiten(measure(kept))
        found = estimate(plan, statistics, given)
    if plan.method == "jade":
        cross = cross_of_samples(kept, statistics, *_sources_of(found.columns))
        found = _jade_judged(plan, found, cross)
    if plan.refine == "likelihood":
        found, refined = likelihood_estimate(kept, statistics, found)
    mixture = assemble(plan, statistics, found, given, refined)
    return FirstOpinion(mixture, _suspect(mixture, found.errors), whole._replace(y=y[:, :0]))


def final_opinion(y: Samples, mask: Mask, first: FirstOpinion, given: Given, *, plan: Plan) -> Mixture:
    whole = first.whole._replace(y=evened(y, mask)[0])
    return _or_the_fit(first.mixture, first.suspect, lambda: measure(whole), given, plan)


def from_samples(y: Samples, mask: Mask, given: Given, *, plan: Plan) -> Mixture:
    first = first_opinion(y, mask, given, plan=plan)
    return final_opinion(y, mask, first, given, plan=plan) if plan.falls_back else first.mixture
