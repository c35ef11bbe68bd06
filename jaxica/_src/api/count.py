"""The public count of sources."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.memory import require_memory
from jaxica._src.numerics.precision import float_type
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.types import AnyArray
from jaxica._src.uncertainty.count import N_BLOCKS, count_eigenvalues


def require_blocks(y: AnyArray) -> None:
    """The jackknife holds a few sets of moments for each block."""
    n = dimension(y.shape[-2] + 1, jnp.iscomplexobj(y))
    needed = 6 * N_BLOCKS * n**2 * jnp.finfo(float_type(y.dtype)).dtype.itemsize
    require_memory(
        needed,
        f"Resampling {y.shape[-2]} sensors",
        "Use fewer sensors, such as the leading principal components.",
    )


def count_sources(y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The estimated number of non-Gaussian sources in each mixture `(..., sensors, samples)`.

    It is 0 for Gaussian data, and -1 for input that is not finite, constant, or under 64 samples. It cannot
    exceed `J (J + 1) / 2` for real sensors, or `J^2` for complex ones.
    """
    x, used = inputs.samples(y, mask)
    require_blocks(x)
    return over_batch(count_eigenvalues, x.shape[:-2], x, used)
