"""The estimates that read the samples themselves, and not only their moments."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.execution.samples import every
from jaxica._src.likelihood.fit import Refined, fit_likelihood
from jaxica._src.likelihood.infomax import White, fit_infomax, rough_unmixing
from jaxica._src.numerics.linalg import nonzero, norm, off_diagonal, unit_columns
from jaxica._src.pipeline.estimate import Estimate, described
from jaxica._src.pipeline.plan import Given, Plan
from jaxica._src.pipeline.unmixing import pseudo_inverse
from jaxica._src.pipeline.verdict import usable_columns
from jaxica._src.result.status import Estimator
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import in_frame
from jaxica._src.statistics.outliers import Screened
from jaxica._src.types import Basis
from jaxica._src.uncertainty.blocks import turns, variance
from jaxica._src.uncertainty.cross import cross_of_samples
from jaxica._src.uncertainty.second_opinion import infomax_errors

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
    columns = unit_columns(statistics.frame.forward * statistics.scale() @ init)
    return jnp.where(norm(columns, 0).min() > 0, columns.conj().T + 1e-3 * unit_columns(rows), rows)


def infomax_estimate(plan: Plan, kept: Screened, statistics: Statistics, given: Given) -> Estimate:
    white = _white(kept, statistics)
    assert statistics.pseudo is not None
    rows = _first_rows(plan, statistics, given.init)
    start = rough_unmixing(*lax.stop_gradient((white, statistics.pseudo, rows)))
    fitted = fit_infomax(white, start)
    unmixing, converged = fitted.unmixing, fitted.converged
    columns = usable_columns(plan, statistics, pseudo_inverse(unmixing))
    cross = cross_of_samples(kept, statistics, columns, unmixing)
    errors = infomax_errors(*lax.stop_gradient((white, fitted, cross)))
    among = cross.cumulants[: plan.n_sources]
    residual = norm(off_diagonal(among)) / nonzero(norm(among))
    kurtoses = cross.kurtoses * norm(columns, 0) ** 4
    return Estimate(unit_columns(columns), kurtoses, residual, errors, converged, Estimator.INFOMAX.value)


def likelihood_estimate(kept: Screened, statistics: Statistics, start: Estimate) -> tuple[Estimate, Refined]:
    """The start stays where the likelihood does not improve on it."""
    used = every(kept.y, kept.mask)
    refined = fit_likelihood(_white(kept, statistics).z, used, statistics.live, start.columns)
    assert statistics.blocks is not None
    turned = turns(*lax.stop_gradient((refined.moves, refined.columns, statistics.to_sensors())))
    variances = variance(turned, statistics.blocks.shares) * start.errors.misfit
    # With more sources than sensors the fit is held near its start, and keeps part of that start's error.
    held = start.columns.shape[1] > statistics.live.sum()
    variances += jnp.where(held, start.errors.variances / jnp.maximum(refined.information, 1) ** 2, 0)
    # The likelihood is as sharp in a wrong basin as in the right one, so only the start can rule that out.
    variances = jnp.where(start.errors.angles() < _BASIN, variances, start.errors.variances)
    errors = start.errors._replace(variances=lax.stop_gradient(variances))
    better = Estimate(
        refined.columns,
        *described(refined.columns, statistics),
        errors,
        refined.converged,
        Estimator.LIKELIHOOD.value,
    )
    return select(refined.improved, better, start), refined
