"""The public statistics: `cumulant`, and `Moments` for recordings that come in parts."""

import dataclasses
import functools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Inexact

from jaxica._src.api import inputs
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.execution.export import exportable
from jaxica._src.execution.host import LONG
from jaxica._src.execution.memory import require_memory
from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.execution.sharding import Layout, layout_of, on_shards
from jaxica._src.numerics.precision import float_type, own_settings
from jaxica._src.statistics import hermitian, pooling
from jaxica._src.statistics.central import Statistics, moment_bytes, sample_cumulant
from jaxica._src.statistics.frame import Frame, Survey
from jaxica._src.statistics.outliers import screened
from jaxica._src.statistics.products import mean_products
from jaxica._src.types import AnyArray, Count, Mask, Samples


def _require_room(y: AnyArray, n_copies: int) -> None:
    each = n_copies * moment_bytes(y.shape[-2] + 1, float_type(y.dtype))
    needed = (8 + math.prod(y.shape[:-2])) * each
    require_memory(needed, f"The fourth moments of y {y.shape}", "Use fewer sensors or a smaller batch.")


def in_parts(y: AnyArray, mask: AnyArray | None) -> bool:
    """Whether time is split over devices, or a recording on the host is too long to move at once."""
    layout = layout_of(y, y.ndim - 2)
    long = isinstance(y, np.ndarray) and y.shape[-2] * y.shape[-1] * y.itemsize > LONG and not is_traced(mask)
    return long or (layout is not None and layout.spec[-1] is not None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Moments:
    """Everything that `identify` needs of a recording, in a size that does not grow with its length.

    An immutable pytree, with the leading axes of the samples as its batch. Chunks may come in any order
    and from any worker: the result equals that of the whole recording, to rounding. `Mixture.errors` takes
    them to follow each other in time.
    """

    frame: Frame
    products: Float[Array, "... K N N"]
    counts: Float[Array, "... K"]
    finite: Bool[Array, "..."]

    @classmethod
    def of(cls, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """The moments of `y` `(..., sensors, samples)`. A memory map is read a part at a time."""
        return measured(*inputs.samples(y, mask, chunk=True), screen=False)[0]

    @property
    def count(self) -> Array:
        """The number of samples, as a float."""
        return self.counts.sum(-1)

    @property
    def shape(self) -> tuple[int, ...]:
        """`(..., sensors)`."""
        return self.frame.origin.shape

    def update(self, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """These moments with further samples."""
        return self.merge(Moments.of(y, mask=mask))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        kinds = [(m.shape, "complex" if jnp.iscomplexobj(m.frame.origin) else "real") for m in (self, other)]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"Moments merge only with the same (..., sensors) and kind, not {kinds[0]} and {kinds[1]}."
            )
        return over_batch(_pool, self.shape[:-1], _stacked([self, other], len(self.shape) - 1))

    def pool(self, axis: int = 0) -> "Moments":
        """Merge the members along one axis of the batch: the epochs of one recording, say."""
        depth = len(self.shape) - 1
        if not -depth <= axis < depth or self.shape[axis % depth] == 0:
            raise ValueError(f"Nothing to pool along axis {axis} of a batch of shape {self.shape[:-1]}.")
        parts = jax.tree.map(lambda x: jnp.moveaxis(x, axis % depth, depth - 1), self)
        return over_batch(_pool, parts.finite.shape[:-1], parts)

    def cumulant(self) -> Array:
        """As `jaxica.cumulant` of all the samples."""
        return over_batch(_cumulant, self.shape[:-1], self)

    def __setstate__(self, state: dict) -> None:
        if "summary" in state:  # format version 1, which had one block
            frame, products, count, finite = state["summary"]
            first = np.arange(N_BLOCKS) == 0
            products, counts = products[..., None, :, :] * first[:, None, None], count[..., None] * first
            state = {"frame": frame, "products": products, "counts": counts, "finite": finite}
        self.__dict__.update(state)

    def __repr__(self) -> str:
        count = getattr(self, "count", None)
        return f"Moments(shape={getattr(self.frame.origin, 'shape', None)}, count={count})"


exportable(Moments, Frame)


def measured(y: AnyArray, mask: AnyArray | None, *, screen: bool) -> tuple[Moments, Array]:
    """The moments, and the number of outliers left out of them. Each part is screened on its own."""
    _require_room(y, N_BLOCKS)
    if y.shape[-1] == 0:
        y, mask = np.zeros((*y.shape[:-1], 1), y.dtype), np.zeros((*y.shape[:-2], 1), bool)
    if not in_parts(y, mask):
        return over_batch(_measure, y.shape[:-2], y, mask, screen=screen, whole=0)
    if layout := layout_of(y, y.ndim - 2):
        shards, n_outliers = _on_each_shard(layout, screen, y, mask)
        return shards.pool(-1), n_outliers.sum(-1)
    step = LONG // 8 // (y.shape[-2] * y.itemsize)
    length = -(-y.shape[-1] // -(-y.shape[-1] // step))  # equal parts, since a short one cannot be screened

    def part(start: int) -> tuple[Moments, Array]:
        x, used = jax.tree.map(lambda x: x[..., start : start + length], (y, mask))
        return over_batch(_measure, y.shape[:-2], x, used, screen=screen, whole=y.shape[-1])

    parts = map(part, range(0, y.shape[-1], length))
    return functools.reduce(lambda a, b: (a[0].merge(b[0]), a[1] + b[1]), parts)


def _measure(y: Samples, mask: Mask, *, screen: bool, whole: int) -> tuple[Moments, Count]:
    kept = screened(y, mask, len(y), screen=screen, whole=whole)
    found = lax.stop_gradient(kept.survey)
    parts = mean_products(found, kept.y, kept.mask, affine=True)
    counts = jnp.round(lax.stop_gradient(parts.share) * found.n_samples)
    return Moments(found.frame, parts.fourth, counts, found.finite), kept.n_outliers


def _pool(parts: Moments) -> Moments:
    frame, products, counts, finite = pooling.pool(parts.frame, parts.products, parts.counts)
    return Moments(frame, products, counts, finite & parts.finite.all())


def statistics_of(moments: Moments, n_outliers: Count | int = 0, *, n_axes: int) -> Statistics:
    found = Survey(moments.frame, moments.count, moments.finite)
    return pooling.centralize(found, moments.products, n_axes, n_outliers)


def _cumulant(moments: Moments) -> Inexact[Array, "J J J J"]:
    statistics = statistics_of(moments, n_axes=moments.shape[-1])
    matrix = hermitian.transform(statistics.cumulant(), statistics.frame.backward)
    return jnp.where(moments.finite, hermitian.to_tensor(matrix, statistics.complex), jnp.nan)


@partial(jax.jit, static_argnums=(0, 1))
def _on_each_shard(layout: Layout, screen: bool, y: Array, mask: Array | None) -> tuple[Moments, Array]:
    """The moments of each device's stretch of time, along a new last batch axis."""
    (*batch, _, time), whole = layout.spec, y.shape[-1]

    def local(y: Array, mask: Array | None) -> tuple[Moments, Array]:
        y, mask = y[..., None, :, :], None if mask is None else mask[..., None, :]
        return over_batch(_measure, y.shape[:-2], y, mask, screen=screen, whole=whole)

    specs = PartitionSpec(*batch, None, time), None if mask is None else PartitionSpec(*batch, time)
    return on_shards(local, layout, (*batch, time), (y, mask), specs)


@partial(jax.jit, static_argnums=1)
@own_settings
def _stacked(parts: list[Moments], axis: int) -> Moments:
    return jax.tree.map(lambda *x: jnp.stack(x, axis), *parts)


def cumulant(y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The sample cumulant `Cum(y_i, y_j*, y_k*, y_l)` of `y` `(..., J, samples)`, as `(..., J, J, J, J)`.

    The mean is removed and moments are divided by the number of samples that `mask` `(..., samples)` keeps.
    """
    x, used = inputs.samples(y, mask)
    _require_room(x, 4)  # the tensor holds each entry about that often
    if in_parts(x, used):
        return Moments.of(x, mask=used).cumulant()
    return over_batch(sample_cumulant, x.shape[:-2], x, used)
