"""The public statistics: `cumulant`, and `Moments` for recordings that come in parts."""

import dataclasses
import functools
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
from jaxica._src.execution.sharding import Layout, layout_of, on_shards
from jaxica._src.numerics.precision import float_type, own_settings
from jaxica._src.statistics import hermitian, pooling
from jaxica._src.statistics.central import Statistics, sample_cumulant
from jaxica._src.statistics.frame import Frame, survey
from jaxica._src.statistics.products import mean_products
from jaxica._src.types import AnyArray, Mask, Samples


def _require_room(y: AnyArray) -> None:
    n_sensors = y.shape[-2]
    needed = (8 + np.prod(y.shape[:-2], dtype=float)) * n_sensors**4 * float_type(y.dtype).itemsize
    require_memory(int(needed), f"The fourth moments of y {y.shape}", "Use fewer sensors or a smaller batch.")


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
    and from any worker: the result equals that of the whole recording, to rounding.
    """

    frame: Frame
    products: Float[Array, "... N N"]
    count: Float[Array, "..."]
    """The number of samples, as a float."""
    finite: Bool[Array, "..."]

    @classmethod
    def of(cls, y: ArrayLike, *, mask: ArrayLike | None = None) -> "Moments":
        """The moments of `y` `(..., sensors, samples)`. A memory map is read a part at a time."""
        x, used = inputs.samples(y, mask, chunk=True)
        _require_room(x)
        if x.shape[-1] == 0:
            x, used = np.zeros((*x.shape[:-1], 1), x.dtype), np.zeros((*x.shape[:-2], 1), bool)
        if not in_parts(x, used):
            return over_batch(_measure, x.shape[:-2], x, used)
        if layout := layout_of(x, x.ndim - 2):
            return _on_each_shard(layout, x, used).pool(-1)
        step = LONG // 8 // (x.shape[-2] * x.itemsize)
        parts = (np.s_[..., start : start + step] for start in range(0, x.shape[-1], step))
        moments = (cls.of(x[part], mask=None if used is None else used[part]) for part in parts)
        return functools.reduce(cls.merge, moments)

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
        return over_batch(_pool, parts.count.shape[:-1], parts)

    def cumulant(self) -> Array:
        """As `jaxica.cumulant` of all the samples."""
        return over_batch(_cumulant, self.shape[:-1], self)

    def __setstate__(self, state: dict) -> None:
        self.__dict__.update(
            zip(self.__annotations__, state["summary"], strict=True) if "summary" in state else state
        )

    def __repr__(self) -> str:
        return f"Moments(shape={getattr(self.frame.origin, 'shape', None)}, count={self.count})"


exportable(Moments, Frame)


def _measure(y: Samples, mask: Mask) -> Moments:
    frame, count, finite = survey(lax.stop_gradient(y), mask, len(y))
    return Moments(frame, mean_products(frame, finite, y, mask, count, affine=True)[2], count, finite)


def _pool(parts: Moments) -> Moments:
    frame, products, finite = pooling.pool(parts.frame, parts.products, parts.count)
    return Moments(frame, products, parts.count.sum(), finite & parts.finite.all())


def statistics_of(moments: Moments, *, n_axes: int) -> Statistics:
    return pooling.centralize(moments.frame, moments.products, moments.count, moments.finite, n_axes)


def _cumulant(moments: Moments) -> Inexact[Array, "J J J J"]:
    statistics = statistics_of(moments, n_axes=moments.shape[-1])
    matrix = hermitian.transform(statistics.cumulant(), statistics.frame.backward)
    return jnp.where(moments.finite, hermitian.to_tensor(matrix, statistics.complex), jnp.nan)


@partial(jax.jit, static_argnums=0)
def _on_each_shard(layout: Layout, y: Array, mask: Array | None) -> Moments:
    """The moments of each device's stretch of time, along a new last batch axis."""
    *batch, _, time = layout.spec

    def local(y: Array, mask: Array | None) -> Moments:
        y, mask = y[..., None, :, :], None if mask is None else mask[..., None, :]
        return over_batch(_measure, y.shape[:-2], y, mask)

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
    _require_room(x)
    if in_parts(x, used):
        return Moments.of(x, mask=used).cumulant()
    return over_batch(sample_cumulant, x.shape[:-2], x, used)
