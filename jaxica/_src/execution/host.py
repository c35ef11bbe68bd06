"""Arrays on the host: their precision, and padding them to a common size. Nothing here may be traced."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import jax
import numpy as np
from jaxtyping import PyTree

from jaxica._src.types import AnyArray

LONG = 2**27  # bytes of one recording above which it is read in parts


def precision_of(*arrays: AnyArray) -> AbstractContextManager:
    """Double precision for data that have it, where single would lose a signal under a large offset."""
    return jax.enable_x64(np.result_type(np.float32, *(x.real.dtype for x in arrays)) != np.float32)


def _padded(x: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.pad(x, [(0, n - m) for n, m in zip(shape, x.shape, strict=True)])


def bucketed(y: np.ndarray, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """`y` `(..., J, T)` and its mask, padded so that similar lengths share their compiled code.

    There are four lengths an octave, from 1024. A recording that is read in parts needs none.
    """
    *batch, n_sensors, n_samples = y.shape
    if n_sensors * n_samples * y.itemsize > LONG:
        return y, mask
    step = 2 ** max(n_samples.bit_length() - 3, 10)
    length = n_samples + -n_samples % step
    mask = np.ones((*batch, n_samples), bool) if mask is None else mask
    return _padded(y, (*batch, n_sensors, length)), _padded(mask, (*batch, length))


def joined[T](batches: Sequence[T]) -> T:
    """One batch of them all, with zeros where the members of some are smaller."""

    def concatenate(*parts: np.ndarray) -> np.ndarray:
        shape = np.max([part.shape[1:] for part in parts], axis=0)
        return np.concatenate([_padded(part, (len(part), *shape)) for part in parts])

    return jax.tree.map(concatenate, *batches)


def by_count[T](function: Callable[..., T], counts: np.ndarray, *args: PyTree) -> T:
    """`function(count, *members)` on each group of equal count. `args` begin with the axes of `counts`."""
    flat = counts.ravel()
    members = jax.tree.map(lambda x: np.asarray(x).reshape(flat.size, *x.shape[counts.ndim :]), args)

    def group(count: int) -> T:
        chosen = slice(None) if (flat == count).all() else flat == count
        return function(count, *jax.tree.map(lambda x: x[chosen], members))

    whole = joined([group(count) for count in np.unique(flat).tolist() or [1]])
    places = np.argsort(np.argsort(flat, stable=True))
    return jax.tree.map(lambda x: x[places].reshape(counts.shape + x.shape[1:]), whole)


def redone[T](function: Callable[[PyTree], T], chosen: np.ndarray, results: T, members: PyTree) -> T:
    """`results`, with `function(members)` in place of the `chosen` ones."""
    if not chosen.any():
        return results
    if chosen.all():
        return function(members)

    def group(again: int, old: T, own: PyTree) -> T:
        return function(own) if again else old

    return by_count(group, chosen.astype(int), results, members)
