"""One mixture, from its statistics to the finished `Mixture`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.batching.loops import select
from jaxica._src.canonical import arrangement
from jaxica._src.estimate import estimate
from jaxica._src.inputs import member_key
from jaxica._src.linalg import nonzero, norm, root, unit_columns
from jaxica._src.mixture import Mixture, Posterior
from jaxica._src.options import Plan
from jaxica._src.refine import model
from jaxica._src.refine.cumulant_fit import plain_goal
from jaxica._src.refine.likelihood import fit_likelihood
from jaxica._src.statistics.whitening import Statistics
from jaxica._src.unmixing import linear_unmixing


def assemble(
    plan: Plan,
    statistics: Statistics,
    init: Array | None,
    noise: Array | None,
    key: Array | None,
    y: Array | None = None,
    mask: Array | None = None,
) -> Mixture:
    dtype = statistics.mean.dtype
    if init is not None:
        init = lax.stop_gradient(jnp.where(jnp.isfinite(init).all(), init, 0).astype(dtype))
        init = unit_columns(init / nonzero(jnp.abs(init).max(0)).astype(dtype))
    columns, status, usable = estimate(plan, statistics, init, noise, member_key(key))
    if y is not None:
        used = jnp.ones(y.shape[-1], bool) if mask is None else mask
        columns, laws, improved = fit_likelihood(statistics.white(y, mask), used, statistics.live, columns)

    target, size, _ = plain_goal(statistics.cumulant)
    terms = model.with_kurtoses(columns, target)
    mixing = statistics.from_white @ columns
    lengths = norm(mixing, 0)
    mixing = unit_columns(mixing)
    order = arrangement(mixing, terms.kurtoses, norm(statistics.from_white, 1), init)
    gain = order.conj().T * lengths.astype(dtype)
    posterior, scale = None, statistics.scale.astype(dtype)
    if y is not None:
        posterior = Posterior(
            statistics.to_white * (1 / scale), columns, laws, gain * scale, improved & usable
        )
    mixture = Mixture(
        mixing=mixing @ order,
        autocumulants=(terms.kurtoses * size * lengths**4) @ (order != 0).astype(size.dtype),
        scale=statistics.scale,
        mean=statistics.mean,
        unmixing=gain @ linear_unmixing(columns, statistics) @ statistics.to_white,
        residual=root(model.misfit(terms, target)),
        status=status,
        rank=statistics.live.sum(dtype=jnp.int32),
        posterior=posterior,
        method=plan.method,
        refine=plan.refine,
        whiten=plan.whiten,
    )
    cleared = jax.tree.map(
        lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), lax.stop_gradient(mixture)
    )
    return select(mixture.ok, mixture, cleared)
