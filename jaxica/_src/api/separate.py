"""From a `Mixture` and samples to the sources."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.likelihood.posterior import posterior_mean
from jaxica._src.numerics.linalg import product
from jaxica._src.numerics.precision import as_float, own_settings
from jaxica._src.pipeline.wiener import wiener_sources
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status
from jaxica._src.types import AnyArray


def _observed(y: Array, mixture: Mixture) -> tuple[Array, Array]:
    """The centred samples with the non-finite ones cleared, and where those were."""
    x = as_float(y) - mixture.mean[..., None]
    finite = jnp.isfinite(x).all(-2, keepdims=True)
    return jnp.where(finite, x, 0), ~finite


@jax.jit
@own_settings
def _separate(y: Array, mixture: Mixture) -> Array:
    x, missing = _observed(y, mixture)
    sources = product(mixture.unmixing, x)
    if (posterior := mixture.posterior) is not None:
        learnt = posterior.gain @ posterior_mean(posterior.whitener @ x, posterior.columns, posterior.model)
        sources = jnp.where(posterior.improved, learnt, sources)
    if mixture.noise is not None:
        sources = wiener_sources(x, ~missing[0], mixture)
    ok = mixture.ok[..., None, None]
    sources = jnp.where(
        mixture.status[..., None, None] == Status.NOT_CONVERGED.value, jax.lax.stop_gradient(sources), sources
    )
    return jnp.where(missing & ok, jnp.nan, sources)


def paired(y: AnyArray, mixture: Mixture) -> tuple[int, ...]:
    """The batch shape of `y` and `mixture` together."""
    if not isinstance(mixture, Mixture):
        raise ValueError(f"Expected the Mixture that identify returns, not {type(mixture).__name__}.")
    *batch, n_sensors, _ = mixture.mixing.shape
    if y.ndim < 2 or y.shape[-2] != n_sensors:
        hint = " It looks like (samples, sensors): transpose it." if y.shape[-1:] == (n_sensors,) else ""
        raise ValueError(
            f"y must be (..., {n_sensors} sensors, samples) for this mixture, not {y.shape}.{hint}"
        )
    if jnp.iscomplexobj(y) and not jnp.iscomplexobj(mixture.mixing):
        raise ValueError("y is complex but the mixture is real.")
    try:
        return jnp.broadcast_shapes(y.shape[:-2], tuple(batch))
    except ValueError:
        raise ValueError(
            f"The batch {y.shape[:-2]} of y does not match the mixture's {tuple(batch)}."
        ) from None


def broadcast_mixture(batch: tuple[int, ...], mixture: Mixture) -> Mixture:
    return jax.tree.map(
        lambda x: inputs.broadcast(batch, x, x.shape[mixture.status.ndim :], "mixture"), mixture
    )


def separate(y: ArrayLike, mixture: Mixture) -> Array:
    """The sources `(..., R, samples)` of `y`, which may be new samples. `mixing @ sources` nears `y - mean`.

    The estimate is exact for no more sources than sensors. Beyond, it is the linear one of least mean-square
    error, or the posterior mean if the mixture was refined by likelihood. After time structure it is always
    each tile's Wiener filter. A sample that is not finite gives NaN, except in a failed mixture, whose
    sources are always finite.
    """
    x = inputs.numeric(y, "y")
    batch = paired(x, mixture)
    if mixture.linear:
        return _separate(x, mixture)
    x = inputs.broadcast(batch, x, x.shape[-2:], "y")
    return over_batch(_separate, batch, x, broadcast_mixture(batch, mixture))
