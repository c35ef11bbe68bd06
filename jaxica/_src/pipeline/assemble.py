"""One mixture, from its statistics to the finished `Mixture`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.fit import model
from jaxica._src.fit.goal import plain_goal
from jaxica._src.likelihood.fit import fit_likelihood
from jaxica._src.numerics.keys import member_key
from jaxica._src.numerics.linalg import nonzero, norm, safe_sqrt, unit_columns
from jaxica._src.pipeline.canonical import arrangement
from jaxica._src.pipeline.estimate import estimate
from jaxica._src.pipeline.plan import Plan
from jaxica._src.pipeline.unmixing import linear_unmixing
from jaxica._src.result.mixture import Mixture, Posterior
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import in_frame
from jaxica._src.types import Columns, KeyWords, Mask, Samples, Scalar


def _usable_start(init: Array, like: Array) -> Columns:
    """Unit columns with no derivative, or zero if any entry is not finite."""
    init = lax.stop_gradient(jnp.where(jnp.isfinite(init).all(), init, 0).astype(like.dtype))
    return unit_columns(init / nonzero(jnp.abs(init).max(0)))


def _without_derivative_unless_ok(mixture: Mixture) -> Mixture:
    cleared = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), mixture)
    return select(mixture.ok, mixture, lax.stop_gradient(cleared))


def assemble(
    plan: Plan,
    statistics: Statistics,
    *,
    init: Array | None,
    key: KeyWords,
    noise: Scalar | None = None,
    y: Samples | None = None,
    mask: Mask = None,
) -> Mixture:
    """With the white columns B in canonical order, `mixing = backward @ B` and `unmixing = B^+ @ forward`,
    both scaled so that `mixing` has unit columns. Given the samples `y`, the likelihood refines B."""
    frame, scale = statistics.frame, statistics.scale()
    init = None if init is None else _usable_start(init, frame.origin)
    columns, status, usable = estimate(plan, statistics, init=init, noise=noise, key=member_key(key))
    if y is not None:
        used = jnp.ones(y.shape[-1], bool) if mask is None else mask
        z = in_frame(frame, statistics.finite, y, mask)
        columns, laws, improved = fit_likelihood(z, used, statistics.live, columns)

    goal = plain_goal(statistics.cumulant())
    terms = model.with_kurtoses(columns, goal.target)
    seen = statistics.to_sensors() @ columns
    mixing, lengths = unit_columns(seen), norm(seen, 0)
    order = arrangement(mixing, terms.kurtoses, norm(statistics.to_sensors(), 1), init)
    gain = order.conj().T * lengths * scale
    unmixing = gain @ linear_unmixing(columns, statistics)

    mixture = Mixture(
        mixing=mixing @ order,
        autocumulants=(terms.kurtoses * goal.size * lengths**4) @ (order != 0),
        scale=scale,
        mean=frame.origin,
        unmixing=unmixing @ frame.forward,
        deviations=scale * norm(unmixing * (1 / scale) * statistics.live, 1) * statistics.sampled,
        residual=safe_sqrt(model.misfit(terms, goal.target)),
        status=status,
        rank=statistics.live.sum(dtype=jnp.int32),
        n_sources=jnp.int32(plan.n_sources),
        posterior=None if y is None else Posterior(frame.forward, columns, laws, gain, improved & usable),
        method=plan.method,
        refine=plan.refine,
        whiten=plan.whiten,
    )
    return _without_derivative_unless_ok(mixture)
