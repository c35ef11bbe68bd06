"""One mixture from the covariances of its tiles, for sources that differ in spectrum or in loudness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.execution.samples import every
from jaxica._src.fit import gaussian, scoring
from jaxica._src.fit.gaussian import Observed, Powers
from jaxica._src.numerics.keys import member_key
from jaxica._src.numerics.linalg import (
    nonzero,
    norm,
    safe_sqrt,
    squared,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.pipeline.assemble import assemble
from jaxica._src.pipeline.estimate import Estimate
from jaxica._src.pipeline.matrices import by_phi
from jaxica._src.pipeline.plan import TOLERANCE, Given, Plan
from jaxica._src.pipeline.verdict import usable_columns
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Estimator
from jaxica._src.solvers.congruence import congruence
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.levenberg import Fit, levenberg_marquardt
from jaxica._src.solvers.starts import Effort, Search, best_of_starts
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import in_frame, survey
from jaxica._src.statistics.outliers import Screened, without_clicks
from jaxica._src.statistics.tiles import Covariances, Tiles, tile_covariances, tiles_for, variation
from jaxica._src.statistics.whitening import second_order
from jaxica._src.types import Columns, Count, Flag, Mask, Samples
from jaxica._src.uncertainty.blocks import Errors
from jaxica._src.uncertainty.profiles import tile_errors


def measure_tiles(y: Samples, mask: Mask, tiles: Tiles, *, screen: bool) -> tuple[Statistics, Covariances]:
    used = without_clicks(y, mask) if screen else mask
    n_outliers = (every(y, mask) & ~every(y, used)).sum(dtype=jnp.int32) if screen else jnp.int32(0)
    statistics = second_order(Screened(y, used, survey(y, used, len(y)), n_outliers))
    return statistics, tile_covariances(
        in_frame(statistics.frame, statistics.finite, y, used), every(y, used), tiles
    )


def _algebraic_start(plan: Plan, tiles: Covariances, *, centre: Flag) -> Columns:
    """Taking off the tiles' mean removes any steady noise, but also a steady source."""
    n = plan.n_sources
    if plan.method == "phi":
        x, back = variation(tiles, centre=centre)
        return by_phi(back @ spectrum(x @ x.T)[1][:, -n:], plan.complex, rough=True)[0]
    m = jnp.moveaxis(tiles.matrices[:, :n, :n], 0, -1)
    m = m * tiles.counts / (jnp.trace(m).real + 1e-8) ** jnp.where(centre, 0.5, 1)
    return jnp.pad(jnp.linalg.inv(congruence(m, rough=True)[0]), [(0, plan.n_sensors - n), (0, 0)])


class _Judged(NamedTuple):
    model: Powers
    errors: Errors
    converged: Flag


def _redrawn(best: _Judged, data: Observed, key: Array, attempts: Count) -> Columns:
    """A stuck fit has one column for two close sources, and another to spare. So the worst column goes, by
    turns, beside the one whose tiles fit worst, or anywhere."""
    (columns, _, powers), worst = best.model, jnp.argmax(best.errors.angles())
    spare, presence = jnp.arange(powers.shape[1]) == worst, squared(powers / data.levels[:, None])
    blame = gaussian.deviances(best.model, data) @ presence / nonzero(data.shares @ presence)
    beside = columns[:, jnp.argsort(jnp.where(spare, 0, -blame))[(attempts - 3) // 2], None]
    random = unit_columns(jax.random.normal(jax.random.fold_in(key, attempts), beside.shape, beside.dtype))
    return jnp.where(spare, jnp.where(attempts % 2, beside + 0.2 * random, random), columns)


def _descend(start: Columns, statistics: Statistics, data: Observed) -> Fit:
    """It counts as converged, and so ends the search, if it is near chance and every column is sharp."""
    first = gaussian.first_powers(unit_columns(jnp.nan_to_num(start) * statistics.live[:, None]), data)
    stop, no = (60, 3e-4) if epsilon(start) > 1e-10 else (300, 1e-11), jnp.array(False)
    model, cost, converged = levenberg_marquardt(scoring.SCORING, first, data, *stop)
    errors = tile_errors(model, data, statistics.to_sensors())._replace(drifts=no, biased=no)
    solved = converged & (errors.misfit < 1.25) & (errors.angles().max() < TOLERANCE / 2)
    return Fit(_Judged(model, errors, converged), cost, solved)


def _search(plan: Plan, statistics: Statistics, tiles: Covariances, data: Observed, given: Given) -> _Judged:
    """From any `init`, from the algebra in two ways, and then from variations of the best fit."""

    def attempt(search: Search, inputs: tuple[Statistics, Covariances, Observed, Given]) -> tuple[Fit, bool]:
        statistics, tiles, data, given = inputs
        start = _algebraic_start(plan, tiles, centre=search.attempts == 1)
        if plan.method == "phi":
            redrawn = _redrawn(search.best.point, data, member_key(given.key), search.attempts)
            start = jnp.where(search.attempts < 3, start, redrawn)
        if given.init is not None:
            warm = statistics.from_sensors() @ given.init
            start = jnp.where(search.attempts == 0, warm, start)
        return _descend(start, statistics, data), False

    zero, no = 0 * data.unit, jnp.array(False)
    columns = jnp.zeros((plan.n_sensors, plan.n_sources), tiles.matrices.dtype)
    blank = _Judged(gaussian.first_powers(columns, data), Errors(columns[0].real, zero, no, no), no)
    first = 1 if given.init is None else (norm(given.init) == 0).astype(int)
    effort = Effort(most=9, patience=4) if plan.method == "phi" else Effort(most=3, patience=1)
    inputs, any_cost = (statistics, tiles, data, given), zero + jnp.finfo(zero.dtype).max
    return best_of_starts(attempt, blank, inputs, effort, any_cost, first=first).best.point


def from_tiles(y: Samples, mask: Mask, given: Given, *, plan: Plan) -> Mixture:
    tiling = tiles_for(plan.statistics, y.shape[-1], plan.n_sensors, plan.n_sources)
    statistics, tiles = measure_tiles(y, mask, tiling, screen=plan.screen)
    data, given = gaussian.observed(tiles), given.usable(statistics.frame)
    x, errors, converged = _search(plan, *lax.stop_gradient((statistics, tiles, data, given)))
    x = scoring.finished(x, data)
    found = Estimate(
        usable_columns(plan, statistics, x.columns),
        data.shares @ x.powers,
        safe_sqrt(gaussian.deviances(x, data).sum() / plan.n_sensors),
        errors,
        converged,
        Estimator.TILES.value,
    )
    noise = statistics.frame.backward @ x.noise
    return assemble(plan, statistics, found, given, noise=noise)
