"""The public statistics: `cumulant`, and `Moments` for recordings that come in parts."""

import dataclasses
import functools
import math
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Inexact, Int

from jaxica._src.api import inputs
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.execution.export import exportable
from jaxica._src.execution.host import LONG
from jaxica._src.execution.loops import select
from jaxica._src.execution.memory import require_memory
from jaxica._src.execution.samples import N_BLOCKS, evened
from jaxica._src.execution.sharding import Layout, layout_of, on_shards
from jaxica._src.numerics.precision import float_type, own_settings
from jaxica._src.statistics import hermitian, pooling
from jaxica._src.statistics.central import Statistics, moment_bytes, sample_cumulant
from jaxica._src.statistics.frame import Frame, survey
from jaxica._src.statistics.outliers import does_harm, screened
from jaxica._src.statistics.pooling import Pooled
from jaxica._src.types import AnyArray, Count, Mask, Samples


def _require_room(y: AnyArray, n_copies: int) -> None:
    each = n_copies * moment_bytes(y.shape[-2] + 1, float_type(y.dtype))
    needed = (2 + math.prod(y.shape[:-2])) * each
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
    and from any worker: the moments equal those of the whole recording, to rounding. `Mixture.errors` takes
    them to follow each other in time.
    """

    every: Pooled
    kept: Pooled
    """Without the outliers of each chunk. `identify` reads these if that matters."""
    outliers: Int[Array, "..."]

    @classmethod
    def of(cls, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """The moments of `y` `(..., sensors, samples)`. A memory map is read a part at a time."""
        return measured(*inputs.samples(y, mask, chunk=True), screen=True, exact=True)

    @property
    def count(self) -> Array:
        """The number of samples, as a float."""
        return self.every.counts.sum(-1)

    @property
    def shape(self) -> tuple[int, ...]:
        """`(..., sensors)`."""
        return self.every.frame.origin.shape

    @property
    def dtype(self) -> np.dtype:
        return self.every.frame.origin.dtype

    def update(self, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """These moments with further samples."""
        return self.merge(Moments.of(y, mask=mask))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        kinds = [(m.shape, "complex" if m.dtype.kind == "c" else "real") for m in (self, other)]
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
        return over_batch(_pool, parts.outliers.shape[:-1], parts)

    def cumulant(self) -> Array:
        """As `jaxica.cumulant` of all the samples."""
        return over_batch(_cumulant, self.shape[:-1], self.every)

    def __setstate__(self, state: dict) -> None:
        if "summary" in state:  # format version 1, which had one block
            frame, products, count, finite = state["summary"]
            first = np.arange(N_BLOCKS) == 0
            products, counts = products[..., None, :, :] * first[:, None, None], count[..., None] * first
            every = Pooled(frame, products, counts, finite)
            state = {"every": every, "kept": every, "outliers": np.zeros_like(finite, np.int32)}
        self.__dict__.update(state)

    def __repr__(self) -> str:
        count = getattr(self, "count", None)
        return f"Moments(shape={getattr(self, 'shape', None)}, count={count})"


exportable(Moments, Pooled, Frame)


def measured(y: AnyArray, mask: AnyArray | None, *, screen: bool, exact: bool = False) -> Moments:
    """Each part is screened on its own. Unless they must be `exact`, `every` lacks the outliers too."""
    options = {"screen": screen, "exact": exact}
    _require_room(y, 2 * N_BLOCKS)
    if y.shape[-1] == 0:
        y, mask = np.zeros((*y.shape[:-1], 1), y.dtype), np.zeros((*y.shape[:-2], 1), bool)
    if not in_parts(y, mask):
        return over_batch(_measure, y.shape[:-2], y, mask, whole=0, **options)
    if layout := layout_of(y, y.ndim - 2):
        return _on_each_shard(layout, screen, exact, y, mask).pool(-1)
    step = LONG // 8 // (y.shape[-2] * y.itemsize)
    length = -(-y.shape[-1] // -(-y.shape[-1] // step))  # equal parts, since a short one cannot be screened

    def part(start: int) -> Moments:
        x, used = jax.tree.map(lambda x: x[..., start : start + length], (y, mask))
        return over_batch(_measure, y.shape[:-2], x, used, whole=y.shape[-1], **options)

    return functools.reduce(Moments.merge, map(part, range(0, y.shape[-1], length)))


def _measure(y: Samples, mask: Mask, *, screen: bool, exact: bool, whole: int) -> Moments:
    rest = screened(y, mask, len(y), screen=screen, whole=whole)
    every = kept = pooling.pooled(rest.survey, rest.y, rest.mask)
    if screen and exact:
        y, mask = evened(y, mask)
        every = lax.cond(
            rest.n_outliers > 0, lambda: pooling.pooled(survey(y, mask, len(y)), y, mask), lambda: kept
        )
    return Moments(every, kept, rest.n_outliers)


def _pool(parts: Moments) -> Moments:
    both = jax.tree.map(lambda *x: jnp.stack(x), parts.every, parts.kept)
    both = lax.map(partial(pooling.pool, lengths=parts.every.counts), both)
    every, kept = (jax.tree.map(itemgetter(i), both) for i in range(2))
    return Moments(every, kept, parts.outliers.sum(dtype=jnp.int32))


def in_use(moments: Moments, *, screen: bool) -> tuple[Pooled, Count]:
    """Of one recording, with the number of outliers that they leave out."""
    every, kept = lax.stop_gradient((moments.every, moments.kept))
    energy, rest = (pooling.energies(x, every.frame) for x in (every, kept))
    gross = does_harm(energy - rest, energy.sum(), moments.count) | (every.products == kept.products).all()
    gross &= screen & (moments.outliers > 0)
    return select(gross, moments.kept, moments.every), gross * moments.outliers


def statistics_of(moments: Moments, *, n_axes: int, screen: bool) -> Statistics:
    chosen, n_outliers = in_use(moments, screen=screen)
    return pooling.centralize(chosen, n_axes, n_outliers)


def _cumulant(moments: Pooled) -> Inexact[Array, "J J J J"]:
    statistics = pooling.centralize(moments, len(moments.frame.origin))
    matrix = hermitian.transform(statistics.cumulant(), statistics.frame.backward)
    return jnp.where(moments.finite, hermitian.to_tensor(matrix, statistics.complex), jnp.nan)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _on_each_shard(layout: Layout, screen: bool, exact: bool, y: Array, mask: Array | None) -> Moments:
    """The moments of each device's stretch of time, along a new last batch axis."""
    (*batch, _, time), whole = layout.spec, y.shape[-1]

    def local(y: Array, mask: Array | None) -> Moments:
        y, mask = y[..., None, :, :], None if mask is None else mask[..., None, :]
        return over_batch(_measure, y.shape[:-2], y, mask, screen=screen, exact=exact, whole=whole)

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
        return measured(x, used, screen=False).cumulant()
    return over_batch(sample_cumulant, x.shape[:-2], x, used)
