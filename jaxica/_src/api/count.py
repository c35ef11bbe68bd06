"""The public count of sources."""

import math
import warnings

from jax import Array, lax
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.moments import in_parts
from jaxica._src.api.options import Kind, check_statistics
from jaxica._src.api.routes import all_statistics
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.execution.memory import require_memory
from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.precision import float_type
from jaxica._src.pipeline.time_structure import measure_tiles
from jaxica._src.result.status import IdentificationWarning, Status
from jaxica._src.statistics.central import Statistics, moment_bytes
from jaxica._src.statistics.tiles import tiles_for
from jaxica._src.types import AnyArray, Mask, Samples
from jaxica._src.uncertainty.count import Tally, count_eigenvalues
from jaxica._src.uncertainty.profiles import count_profiles


def _count_tiles(y: Samples, mask: Mask, *, statistics: Kind, screen: bool) -> Tally:
    tiles = tiles_for(statistics, y.shape[-1], len(y), len(y))
    return count_profiles(*measure_tiles(lax.stop_gradient(y), mask, tiles, screen=screen))


def counted(
    y: AnyArray, mask: AnyArray | None, *, screen: bool, statistics: Kind = "cumulant"
) -> tuple[Tally, Statistics | None]:
    """Also the moments, if the count came from those."""
    check_statistics(statistics, y.shape[-1], y.shape[-2], 4)
    (*batch, n_sensors, n_samples), dtype = y.shape, float_type(y.dtype)
    if statistics == "cumulant":
        matrices, copies = N_BLOCKS * (4 + math.prod(batch)), 0 if in_parts(y, mask) else 3
    else:
        matrices, copies = 16 + math.prod(tiles_for(statistics, n_samples, n_sensors, n_sensors)), 8
    require_memory(
        matrices * moment_bytes(n_sensors, dtype) + copies * n_sensors * n_samples * dtype.itemsize,
        f"Counting the sources of {n_sensors} sensors",
        "Give the number of sources, or use fewer sensors, such as the leading principal components.",
    )
    if statistics != "cumulant":
        return over_batch(_count_tiles, y.shape[:-2], y, mask, statistics=statistics, screen=screen), None
    moments = all_statistics(y, mask, screen=screen)
    return over_batch(count_eigenvalues, y.shape[:-2], moments), moments


def count_sources(y: ArrayLike, *, mask: ArrayLike | None = None, statistics: Kind = "cumulant") -> Array:
    """The estimated number of non-Gaussian sources in each mixture `(..., sensors, samples)`.

    It is 0 for Gaussian data, and -1 for input that is not finite, constant, or under 64 samples. It cannot
    exceed `J (J + 1) / 2` for real sensors, or `J^2` for complex ones. Outside `jit`, an
    `IdentificationWarning` says where it is only a lower bound. With the `statistics` of time structure, it
    counts the sources whose power varies from tile to tile. `identify(y, "auto")` starts from this
    count, and may find more.
    """
    tally, _ = counted(*inputs.samples(y, mask), screen=True, statistics=statistics)
    if not is_traced(tally) and (n_bounds := int((~tally.complete).sum())):
        message = (
            f"{n_bounds} of {tally.n_sources.size} counts are lower bounds. {Status.MORE_SOURCES.advice}"
        )
        warnings.warn(message, IdentificationWarning, stacklevel=2)
    return tally.n_sources
