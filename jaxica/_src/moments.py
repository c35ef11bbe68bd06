"""The public statistics: `cumulant`, and `Moments` for recordings that come in parts."""

import dataclasses
import functools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jaxica._src import inputs
from jaxica._src.batching.dispatch import is_traced, over_batch
from jaxica._src.batching.memory import require_memory
from jaxica._src.batching.sharding import Layout, layout_of, on_shards
from jaxica._src.batching.tiles import tiled
from jaxica._src.precision import float_type
from jaxica._src.statistics import accumulate, hermitian
from jaxica._src.statistics.accumulate import Summary
from jaxica._src.statistics.central import sample_cumulant

_LONG = 2**27  # bytes of one recording on the host above which it is read in parts


def _summary_cumulant(summary: Summary) -> Array:
    frame, central, _, finite = accumulate.centralize(len(summary.frame.origin), summary)
    matrix = hermitian.transform(central.cumulant(), frame.backward)
    return jnp.where(finite, hermitian.to_tensor(matrix, jnp.iscomplexobj(frame.origin)), jnp.nan)


@partial(jax.jit, static_argnums=0)
def _shard_summaries(layout: Layout, y: Array, mask: Array | None) -> Summary:
    """One summary for each device's stretch of time, along a new last batch axis."""
    *batch, _, time = layout.spec

    def local(y: Array, mask: Array | None) -> Summary:
        y, mask = y[..., None, :, :], None if mask is None else mask[..., None, :]
        return over_batch(tiled, accumulate.summarize, y.shape[:-2], y, mask)

    specs = PartitionSpec(*batch, None, time), None if mask is None else PartitionSpec(*batch, time)
    return on_shards(local, layout, (*batch, time), (y, mask), specs)


@partial(jax.jit, static_argnums=1)
def _stacked(summaries: list[Summary], axis: int) -> Summary:
    return jax.tree.map(lambda *x: jnp.stack(x, axis), *summaries)


def _require_room(y: Any) -> None:
    n_sensors = y.shape[-2]
    needed = (8 + np.prod(y.shape[:-2], dtype=float)) * n_sensors**4 * float_type(y.dtype).itemsize
    require_memory(int(needed), f"The fourth moments of y {y.shape}", "Use fewer sensors or a smaller batch.")


def in_parts(y: inputs.AnyArray, mask: Any) -> bool:
    """Whether time is split over devices, or a recording on the host is too long to move at once."""
    layout = layout_of(y, y.ndim - 2)
    long = (
        isinstance(y, np.ndarray) and y.shape[-2] * y.shape[-1] * y.itemsize > _LONG and not is_traced(mask)
    )
    return long or (layout is not None and layout.spec[-1] is not None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Moments:
    """Everything that `identify` needs of a recording, in a size that does not grow with its length.

    An immutable pytree, with the leading axes of the samples as its batch. Chunks may come in any order
    and from any worker: the result equals that of the whole recording, to rounding.
    """

    summary: Summary

    @classmethod
    def of(cls, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """The moments of `y` `(..., sensors, samples)`. A memory map is read a part at a time."""
        x, used = inputs.samples(y, mask, chunk=True)
        _require_room(x)
        if x.shape[-1] == 0:
            x, used = np.zeros((*x.shape[:-1], 1), x.dtype), np.zeros((*x.shape[:-2], 1), bool)
        if not in_parts(x, used):
            return cls(over_batch(tiled, accumulate.summarize, x.shape[:-2], x, used))
        if layout := layout_of(x, x.ndim - 2):
            return cls(_shard_summaries(layout, x, used)).pool(-1)
        step = _LONG // 8 // (x.shape[-2] * x.itemsize)
        parts = (np.s_[..., start : start + step] for start in range(0, x.shape[-1], step))
        moments = (cls.of(x[part], mask=None if used is None else used[part]) for part in parts)
        return functools.reduce(cls.merge, moments)

    @property
    def count(self) -> Array:
        """The number of samples, as a float."""
        return self.summary.n_samples

    @property
    def shape(self) -> tuple[int, ...]:
        """`(..., sensors)`."""
        return self.summary.frame.origin.shape

    def update(self, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """These moments with further samples."""
        return self.merge(Moments.of(y, mask=mask))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        kinds = [
            (m.shape, "complex" if jnp.iscomplexobj(m.summary.frame.origin) else "real")
            for m in (self, other)
        ]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"Moments merge only with the same (..., sensors) and kind, not {kinds[0]} and {kinds[1]}."
            )
        depth = len(self.shape) - 1
        return Moments(
            over_batch(
                tiled, accumulate.pool, self.shape[:-1], _stacked([self.summary, other.summary], depth)
            )
        )

    def pool(self, axis: int = 0) -> "Moments":
        """Merge the members along one axis of the batch: the epochs of one recording, say."""
        depth = len(self.shape) - 1
        if not -depth <= axis < depth or self.shape[axis % depth] == 0:
            raise ValueError(f"Nothing to pool along axis {axis} of a batch of shape {self.shape[:-1]}.")
        parts = jax.tree.map(lambda x: jnp.moveaxis(x, axis % depth, depth - 1), self.summary)
        return Moments(over_batch(tiled, accumulate.pool, parts.n_samples.shape[:-1], parts))

    def cumulant(self) -> Array:
        """As `jaxica.cumulant` of all the samples."""
        return over_batch(tiled, _summary_cumulant, self.shape[:-1], self.summary)

    def __repr__(self) -> str:
        return f"Moments(shape={getattr(self.summary.frame.origin, 'shape', None)}, count={self.count})"


def cumulant(y: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """The sample cumulant `Cum(y_i, y_j*, y_k*, y_l)` of `y` `(..., J, samples)`, as `(..., J, J, J, J)`.

    The mean is removed and moments are divided by the number of samples that `mask` `(..., samples)` keeps.
    """
    x, used = inputs.samples(y, mask)
    _require_room(x)
    if in_parts(x, used):
        return Moments.of(x, mask=used).cumulant()
    return over_batch(tiled, sample_cumulant, x.shape[:-2], x, used)
