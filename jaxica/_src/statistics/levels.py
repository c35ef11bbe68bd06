"""A level that all the sources share, as under a fade, a gain control or a dropout.

It makes them dependent, and adds the same kurtosis in every direction. Sources that vary on their own change
the covariance's shape too: for rank J, its squared change is `J (J - 1)` times that of the mean level.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.samples import every, split
from jaxica._src.numerics.linalg import inner, nonzero, squared
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import centred, count_of, in_frame
from jaxica._src.statistics.outliers import Screened
from jaxica._src.types import Count, Scalar

_SHARED = 3  # times the variance that the changes of shape explain
_LEAST = 0.1  # relative deviation, under which the level does no harm
_STRETCH, _STRETCHES = 32, 256  # the fewest samples that have a level, and the most levels
_QUIET = 0.1  # of the mean power


def common_levels(
    parts: Inexact[Array, "K J J"], shares: Float[Array, " K"], rank: Count
) -> tuple[Array, Scalar]:
    """The relative power of each block, or ones if it is steady, and the share of its variance that is beyond
    chance. `parts` is what each adds to the whitened covariance, or a similar matrix."""
    n = rank.astype(shares.dtype)
    powers = jnp.trace(parts, axis1=1, axis2=2).real / nonzero(n)
    levels = powers / nonzero(shares)
    spread = (shares * (levels - 1) ** 2).sum()
    shape = (((parts * parts.mT).real.sum((1, 2)) - n * powers**2) / nonzero(shares)).sum()
    real = 1 - _SHARED * shape / nonzero(n * (n - 1) * spread)
    return jnp.where((real > 0) & (spread > _LEAST**2) & (n > 1), levels, 1), real


def _gains(z: Inexact[Array, "K J n"], used: Float[Array, "K n"], rank: Count) -> Float[Array, "K n"]:
    count = nonzero(used.sum())
    levels = common_levels(jax.vmap(inner)(z, z) / count, used.sum(1) / count, rank)[0][:, None]
    quiet = jnp.pad((levels < _QUIET) & used.any(1, keepdims=True), [(1, 1), (0, 0)])
    beside = quiet[:-2] | quiet[2:]  # these may be silent in part, so the rest of them is not raised
    gone = quiet[1:-1] | (beside & (squared(z).sum(1) < _QUIET * rank.astype(used.dtype)))
    return jnp.where(gone, 0, lax.rsqrt(jnp.maximum(levels, jnp.where(beside, 1, _QUIET))))


def gains_of(kept: Screened, white: Statistics) -> Float[Array, " T"]:
    """What divides any common level out of the samples. It is zero where they are so quiet as to be noise."""
    z = in_frame(white.frame, white.finite, kept.y, kept.mask)
    n_stretches = min(z.shape[1] // max(_STRETCH, 4 * len(z)) or 1, _STRETCHES)
    used, rank = every(kept.y, kept.mask).astype(z.real.dtype), white.live.sum()
    excess = split(squared(z).sum(0) - rank.astype(used.dtype) * used, n_stretches)
    varies = (excess.sum(1) ** 2).sum() > 2 * (excess**2).sum()  # twice as much as from sample to sample
    gains = lax.cond(
        varies,
        lambda: _gains(split(z, n_stretches), split(used, n_stretches), rank),
        lambda: jnp.ones_like(excess),
    )
    return gains.ravel()[: len(used)]


def levelled(kept: Screened, white: Statistics, gains: Float[Array, " T"]) -> tuple[Screened, Statistics]:
    used = every(kept.y, kept.mask) & (gains > 0)
    y, count = centred(kept.y, white.frame.origin, used & white.finite) * gains, count_of(kept.y, used)
    frame = white.frame._replace(origin=y.sum(1) / nonzero(count))
    return kept._replace(y=y, mask=used), white._replace(frame=frame, n_samples=count)
