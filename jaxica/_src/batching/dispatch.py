"""Carry a kernel for one mixture over a batch: traced, sharded, or from the host in pieces."""

import math
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.batching.memory import piece_bytes
from jaxica._src.batching.sharding import Layout, layout_of, on_shards
from jaxica._src.precision import full_precision

T = TypeVar("T")


def is_traced(*trees: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


def _nested(kernel: Callable[..., T], static: Hashable, depth: int) -> Callable[..., T]:
    function: Callable[..., T] = partial(kernel, static)
    for _ in range(depth):
        function = jax.vmap(function)
    return full_precision(function)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _whole(kernel: Callable[..., T], static: Hashable, depth: int, layout: Layout | None, args: Any) -> T:
    function = _nested(kernel, static, depth)
    return function(*args) if layout is None else on_shards(function, layout, layout.spec[:depth], args)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _piece(kernel: Callable[..., T], static: Hashable, depth: int, size: int, start: Array, args: Any) -> T:
    """`size` members of each argument: from `start` in the flattened batch, unless the host has cut it."""

    def cut(x: Array | list[Array]) -> Array:
        if isinstance(x, _Cut):
            return x[0]
        return lax.dynamic_slice_in_dim(jnp.reshape(x, (-1, *jnp.shape(x)[depth:])), start, size)

    return _nested(kernel, static, 1)(*jax.tree.map(cut, args, is_leaf=lambda x: isinstance(x, _Cut)))


class _Cut(tuple):
    pass


jax.tree_util.register_pytree_node(_Cut, lambda x: (tuple(x), None), lambda _, x: _Cut(x))


def _workers() -> int:
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def over_batch(kernel: Callable[..., T], static: Hashable, batch: tuple[int, ...], *args: Any) -> T:
    """`kernel(static, *member)` for each member of `args`, whose arrays all begin with the `batch` axes.

    Outside `jit`, a large batch goes through in pieces: a host array then never sits on the device whole,
    and a CPU, where one compiled loop keeps to one core, works on as many pieces as it has cores.
    """
    leaves, total, depth = jax.tree.leaves(args), math.prod(batch), len(batch)
    layout, workers = layout_of(max(leaves, key=np.size), depth), _workers()
    if total < 2 or layout is not None or is_traced(args):
        return _whole(kernel, static, depth, layout, args)
    movable = [x for x in leaves if workers > 1 or isinstance(x, np.ndarray)]
    size = min(piece_bytes() * total // max(sum(x.nbytes for x in movable), 1), total // min(workers, total))
    if workers == 1 and size >= total:
        return _whole(kernel, static, depth, None, args)
    size = 2 ** (max(size, 1).bit_length() - 1)  # so that batches of other lengths reuse the compiled code
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device

    def run(first: int) -> Any:
        start = min(first, total - size)  # the last piece overlaps its neighbour
        index = (
            slice(start, start + size) if depth == 1 else np.unravel_index(range(start, start + size), batch)
        )
        members = jax.tree.map(lambda x: _Cut([x[index]]) if isinstance(x, np.ndarray) else x, args)
        with jax.enable_x64(x64), jax.default_device(device):  # settings are local to a thread
            result = _piece(kernel, static, depth, size, np.int32(start), members)
        return jax.tree.map(lambda x: np.asarray(x)[first - start :], result)

    with ThreadPoolExecutor(workers) as pool:
        pieces = list(pool.map(run, range(0, total, size)))
    return jax.device_put(
        jax.tree.map(lambda *x: np.concatenate(x).reshape(*batch, *x[0].shape[1:]), *pieces)
    )
