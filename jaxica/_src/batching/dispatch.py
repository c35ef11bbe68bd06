"""Carry a kernel for one mixture over a batch: traced, sharded, or from the host in pieces."""

import importlib
import math
import os
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any, TypeVar

import jax
import numpy as np

from jaxica._src.batching.memory import piece_bytes
from jaxica._src.batching.sharding import Layout, layout_of, on_shards
from jaxica._src.batching.tiles import LANES_FROM, LANES_TILE
from jaxica._src.precision import full_precision

T = TypeVar("T")


def is_traced(*trees: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


@full_precision
def _mapped(kernel: Callable[..., T], static: Hashable, depth: int, layout: Layout | None, args: Any) -> T:
    function: Callable[..., T] = partial(kernel, static)
    for _ in range(depth):
        function = jax.vmap(function)
    return function(*args) if layout is None else on_shards(function, layout, layout.spec[:depth], args)


_whole = jax.jit(_mapped, static_argnums=(0, 1, 2, 3))
# When every core has its own piece, splitting a loop over threads only makes them wait for each other.
_on_one_core = jax.jit(
    _mapped,
    static_argnums=(0, 1, 2, 3),
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)


def _workers() -> int:
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=1)
def _libraries(_n_modules: int) -> Any:
    """The thread pools of the loaded libraries, looked up again only after further imports."""
    return (
        importlib.import_module("threadpoolctl").ThreadpoolController()
        if find_spec("threadpoolctl")
        else None
    )


def _serial_lapack() -> AbstractContextManager:
    """When every core has its own piece, LAPACK's threads only get in each other's way."""
    libraries = _libraries(len(sys.modules))
    return nullcontext() if libraries is None else libraries.limit(limits=1, user_api="blas")


def _piece_size(total: int, n_bytes: int, workers: int) -> int:
    """Members in a piece: 2 or 3 times a power of two, so that batches of other lengths reuse its code."""
    most = piece_bytes() * total // max(n_bytes, 1)
    if workers > 1:  # several pieces for each core even out their work, but lanes need large ones
        most = min(most, max(total // (4 * workers), LANES_TILE * (total >= workers * LANES_FROM)))
    elif most >= total:
        return total
    most = 2 ** (max(most, 1).bit_length() - 1)
    even = -(-total // (workers * -(-total // (workers * most))))
    step = 2 ** max(even.bit_length() - 2, 0)
    return step * -(-even // step)


def over_batch(kernel: Callable[..., T], static: Hashable, batch: tuple[int, ...], *args: Any) -> T:
    """`kernel(static, *member)` for each member of `args`, whose arrays all begin with the `batch` axes.

    Outside `jit`, a batch goes through in pieces: a host array then never sits on the device whole, and a
    CPU, where one compiled loop keeps to one core, works on as many pieces as it has cores.
    """
    leaves, total, depth = jax.tree.leaves(args), math.prod(batch), len(batch)
    layout, workers = layout_of(max(leaves, key=np.size), depth), _workers()
    if total < 2 or layout is not None or is_traced(args):
        return _whole(kernel, static, depth, layout, args)
    if workers > 1:
        args = jax.tree.map(np.asarray, args)  # views of the same memory
    on_host = sum(x.nbytes for x in jax.tree.leaves(args) if isinstance(x, np.ndarray))
    size = _piece_size(total, on_host, workers)
    if size >= total:
        return _whole(kernel, static, depth, None, args)
    program = _on_one_core if workers > 1 else _whole
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run(first: int) -> Any:
        start = min(first, total - size)  # the last piece overlaps its neighbour
        index = (
            slice(start, start + size) if depth == 1 else np.unravel_index(range(start, start + size), batch)
        )
        with jax.enable_x64(x64), jax.default_device(device):  # settings are local to a thread
            result = program(kernel, static, 1, None, jax.tree.map(lambda x: x[index], args))
        return jax.tree.map(lambda x: np.asarray(x)[first - start :], result)

    with _serial_lapack(), ThreadPoolExecutor(workers) as pool:
        pieces = list(pool.map(run, range(0, total, size)))
    return jax.device_put(
        jax.tree.map(lambda *x: np.concatenate(x).reshape(*batch, *x[0].shape[1:]), *pieces)
    )
