"""One mixture, from its columns to the finished `Mixture`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.likelihood.fit import Refined
from jaxica._src.numerics.linalg import norm, unit_columns
from jaxica._src.pipeline.canonical import arrangement
from jaxica._src.pipeline.estimate import Estimate
from jaxica._src.pipeline.plan import Given, Plan
from jaxica._src.pipeline.unmixing import linear_unmixing
from jaxica._src.pipeline.verdict import verdict
from jaxica._src.result.mixture import Mixture, Posterior
from jaxica._src.statistics.central import Statistics
from jaxica._src.types import Flag
from jaxica._src.uncertainty.blocks import drifting


def _without_derivative_unless(smooth: Flag, mixture: Mixture) -> Mixture:
    cleared = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), mixture)
    return select(smooth, mixture, lax.stop_gradient(cleared))


def assemble(
    plan: Plan,
    statistics: Statistics,
    found: Estimate,
    given: Given,
    refined: Refined | None = None,
    noise: Array | None = None,
) -> Mixture:
    """With the white columns B in canonical order, `mixing = backward @ B` and `unmixing = B^+ @ forward`,
    both scaled so that `mixing` has unit columns."""
    frame, scale, columns = statistics.frame, statistics.scale(), found.columns
    seen = statistics.to_sensors() @ columns
    mixing, lengths = unit_columns(seen), norm(seen, 0)
    order = arrangement(mixing, found.kurtoses, norm(statistics.to_sensors(), 1), given.init)
    gain = order.conj().T * lengths * scale
    rows = linear_unmixing(columns, statistics, exact=plan.inverts)
    unmixing = gain @ rows

    known = usable = lengths.min() > 0
    if (blocks := statistics.blocks) is not None:
        known &= ~drifting(blocks.parts.mean @ blocks.axes.T @ unit_columns(rows.T), blocks.shares)
    errors = lax.stop_gradient(found.errors.only(known).angles())
    errors = jnp.where(usable & (plan.n_sensors == 1), 0, errors)[jnp.abs(order).argmax(0)]
    determined, track = errors < given.tolerance, lax.stop_gradient(mixing @ order)
    if given.init is not None:
        track = jnp.where(determined | (norm(given.init, 0) == 0), track, given.init)

    mixture = Mixture(
        mixing=mixing @ order,
        errors=errors,
        autocumulants=(found.kurtoses * lengths**4) @ (order != 0) * (not plan.timed),
        scale=scale,
        mean=frame.origin,
        unmixing=unmixing @ frame.forward,
        deviations=scale * norm(unmixing * (1 / scale) * statistics.live, 1) * statistics.sampled,
        residual=found.residual,
        misfit=jnp.nan_to_num(lax.stop_gradient(found.errors.misfit), nan=1),
        status=verdict(plan, statistics, determined.all(), found.converged),
        rank=statistics.live.sum(dtype=jnp.int32),
        n_sources=jnp.int32(plan.n_sources),
        outliers=jnp.int32(statistics.n_outliers),
        estimator=jnp.int32(found.estimator),
        track=track,
        posterior=refined
        and Posterior(frame.forward, columns, refined.model, gain, refined.improved & usable),
        method=plan.method,
        refine=plan.refine,
        whiten=plan.whiten,
        noise=noise,
        statistics=plan.statistics,
    )
    return _without_derivative_unless(usable & found.converged, mixture)
