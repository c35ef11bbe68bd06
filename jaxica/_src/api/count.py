"""The public count of sources."""

import math
import warnings

from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.routes import all_statistics
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.execution.memory import require_memory
from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.precision import float_type
from jaxica._src.result.status import IdentificationWarning, Status
from jaxica._src.statistics.central import moment_bytes
from jaxica._src.types import AnyArray
from jaxica._src.uncertainty.count import Tally, count_eigenvalues


def counted(y: AnyArray, mask: AnyArray | None, *, screen: bool) -> Tally:
    require_memory(
        (16 + 6 * N_BLOCKS + N_BLOCKS * math.prod(y.shape[:-2]))
        * moment_bytes(y.shape[-2], float_type(y.dtype)),
        f"Counting the sources of {y.shape[-2]} sensors",
        "Give the number of sources, or use fewer sensors, such as the leading principal components.",
    )
    return over_batch(count_eigenvalues, y.shape[:-2], all_statistics(y, mask, screen=screen))


def count_sources(y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The estimated number of non-Gaussian sources in each mixture `(..., sensors, samples)`.

    It is 0 for Gaussian data, and -1 for input that is not finite, constant, or under 64 samples. It cannot
    exceed `J (J + 1) / 2` for real sensors, or `J^2` for complex ones. Outside `jit`, an
    `IdentificationWarning` says where it is only a lower bound.
    """
    tally = counted(*inputs.samples(y, mask), screen=True)
    if not is_traced(tally) and (n_bounds := int((~tally.complete).sum())):
        message = (
            f"{n_bounds} of {tally.n_sources.size} counts are lower bounds. {Status.MORE_SOURCES.advice}"
        )
        warnings.warn(message, IdentificationWarning, stacklevel=2)
    return tally.n_sources
