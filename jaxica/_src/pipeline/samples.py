"""The estimates that read the samples themselves, and not only their moments."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.execution.samples import every
from jaxica._src.likelihood.contrast import blended, flat_among
from jaxica._src.likelihood.fit import Refined, fit_likelihood
from jaxica._src.likelihood.infomax import White, fit_infomax
from jaxica._src.likelihood.start import rough_unmixing
from jaxica._src.numerics.linalg import nonzero, norm, off_diagonal, squared, transformed, unit_columns
from jaxica._src.pipeline.estimate import Estimate, described
from jaxica._src.pipeline.plan import Given, Plan
from jaxica._src.pipeline.unmixing import pseudo_inverse
from jaxica._src.pipeline.verdict import usable_columns
from jaxica._src.result.status import Estimator
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import count_of, in_frame, survey
from jaxica._src.statistics.levels import gains_of, levelled
from jaxica._src.statistics.outliers import Screened
from jaxica._src.statistics.whitening import second_order
from jaxica._src.types import Basis
from jaxica._src.uncertainty.blocks import turns, variance
from jaxica._src.uncertainty.cross import cross_of_samples
from jaxica._src.uncertainty.second_opinion import infomax_errors

_HEAVY = 7  # the mean of |s|^4, which is 6 for Laplace's law
_BASIN = np.radians(30) / 2.5  # the error of a start that is 30 degrees off once in a hundred times


def _white(kept: Screened, statistics: Statistics) -> White:
    z = in_frame(statistics.frame, statistics.finite, kept.y, kept.mask)
    return White(z, nonzero(statistics.n_samples))


def _first_rows(plan: Plan, statistics: Statistics, init: Array | None) -> Basis:
    """Those of `init`, or fixed ones in general position: the principal axes can be a saddle."""
    rows = jnp.asarray(
        np.random.default_rng(0).normal(size=(plan.n_sources,) * 2), statistics.frame.origin.dtype
    )
    if init is None:
        return rows
    columns = unit_columns(statistics.from_sensors() @ init)
    return jnp.where(norm(columns, 0).min() > 0, columns.conj().T + 1e-3 * unit_columns(rows), rows)


def _with_tails(kept: Screened, statistics: Statistics, rows: Basis) -> tuple[Screened, Statistics, Basis]:
    """Takes back the outliers that are the tail of a source, and so the best evidence of its column: that
    source is heavier than Laplace's law and holds nine tenths of the sample, and the rest is ordinary."""
    given, used = every(kept.y, kept.given), every(kept.y, kept.mask)
    y, frame = lax.stop_gradient((kept.y, statistics.frame))

    def tails() -> Array:
        powers = squared(transformed(rows, in_frame(frame, statistics.finite, y, given)))
        heavy = jnp.where(used, powers**2, 0).sum(1) > _HEAVY * statistics.n_samples
        own, ordinary = jnp.where(heavy[:, None], powers, 0).max(0), 3 * len(rows)
        return ~used & (own > 9 * ordinary) & (powers.sum(0) - own < ordinary)

    def measured_again() -> tuple[Statistics, Basis]:
        more = second_order(kept._replace(survey=survey(kept.y, kept.mask, len(rows))))
        return more, unit_columns((rows @ frame.forward @ lax.stop_gradient(more.frame.backward)).T).T

    back = lax.cond(kept.n_outliers > 0, tails, lambda: jnp.zeros_like(used))
    n_back = count_of(y, back).astype(jnp.int32)
    kept = kept._replace(mask=used | back, n_outliers=kept.n_outliers - n_back)
    white, rows = lax.cond(n_back > 0, measured_again, lambda: (statistics, rows))
    return kept, white, rows


def infomax_estimate(plan: Plan, kept: Screened, given: Given) -> tuple[Statistics, Estimate]:
    statistics = second_order(kept)
    assert statistics.pseudo is not None
    rows, gains = _first_rows(plan, statistics, given.init), gains_of(kept, statistics)
    white = _white(*levelled(kept, statistics, gains))
    start = rough_unmixing(*lax.stop_gradient((white, statistics.pseudo, rows)))
    if plan.screen and plan.n_sources == plan.n_sensors:
        kept, statistics, start = _with_tails(kept, statistics, start)
    steady = levelled(kept, statistics, gains)
    white = _white(*steady)
    fitted = fit_infomax(white, start)
    unmixing, converged = fitted.unmixing, fitted.converged
    columns = usable_columns(plan, statistics, pseudo_inverse(unmixing))
    cross = cross_of_samples(*steady, columns, unmixing)
    errors = infomax_errors(*lax.stop_gradient((white, fitted, cross)))
    flat = flat_among(cross.kurtoses)
    blends = lax.cond(
        flat.sum() > 1, blended, lambda *_: flat & False, *lax.stop_gradient((unmixing, white)), flat
    )
    errors = errors.only(~blends)
    among = cross.cumulants[: plan.n_sources]
    residual = norm(off_diagonal(among)) / nonzero(norm(among))
    kurtoses = cross.kurtoses * norm(columns, 0) ** 4
    return statistics, Estimate(
        unit_columns(columns), kurtoses, residual, errors, converged, Estimator.INFOMAX.value
    )


def likelihood_estimate(kept: Screened, statistics: Statistics, start: Estimate) -> tuple[Estimate, Refined]:
    """The start stays where the likelihood does not improve on it."""
    steady, white = levelled(kept, statistics, gains := gains_of(kept, statistics))
    used = every(steady.y, steady.mask)
    refined = fit_likelihood(_white(steady, white).z, used, statistics.live, start.columns)
    assert statistics.blocks is not None
    turned = turns(*lax.stop_gradient((refined.moves, refined.columns, statistics.to_sensors())))
    # JADE's misfit is the noise, which the likelihood allows for.
    misfit = jnp.ones_like(start.errors.misfit) if start.estimator == Estimator.JADE else start.errors.misfit
    variances = variance(turned, statistics.blocks.shares) * misfit
    # With more sources than sensors the fit is held near its start, and keeps part of that start's error.
    held = start.columns.shape[1] > statistics.live.sum()
    variances += jnp.where(held, start.errors.variances / jnp.maximum(refined.information, 1) ** 2, 0)
    # The likelihood is as sharp in a wrong basin as in the right one, so only the start can rule that out.
    variances = jnp.where(start.errors.angles() < _BASIN, variances, start.errors.variances)
    errors = start.errors._replace(variances=lax.stop_gradient(variances), misfit=misfit)
    better = Estimate(
        refined.columns,
        *described(refined.columns, statistics),
        errors,
        refined.improved,
        Estimator.LIKELIHOOD.value,
    )
    usable = refined.improved & jnp.allclose(gains, 1)  # the laws suit only the level that they have seen
    return select(refined.improved, better, start), refined._replace(improved=usable)
