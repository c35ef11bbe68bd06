"""Batches whose members have different numbers of sources."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def by_count(function: Callable[..., T], counts: np.ndarray, *args: Any) -> T:
    """`function(count, *members)` on each group of equal count, padded with zeros into one batch again.

    The arrays in `args` begin with the axes of `counts`. Not for traced values.
    """
    flat = counts.ravel()
    members = jax.tree.map(lambda x: np.asarray(x).reshape(flat.size, *x.shape[counts.ndim :]), args)
    values = np.unique(flat).tolist() or [1]

    def group(count: int) -> T:
        return function(
            count, *(members if len(values) == 1 else jax.tree.map(lambda x: x[flat == count], members))
        )

    def merge(*parts: Any) -> jax.Array:
        shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        whole = np.zeros((flat.size, *shape), parts[0].dtype)
        for count, part in zip(values, parts, strict=True):
            whole[(flat == count, *map(slice, part.shape[1:]))] = part
        return jax.device_put(whole.reshape((*counts.shape, *shape)))

    return jax.tree.map(merge, *map(group, values))
