"""Carry a kernel for one mixture over a batch: traced, sharded, or from the host in pieces."""

import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxica._src.execution.memory import on_a_cpu, piece_bytes
from jaxica._src.execution.schedule import LANES_FROM, LANES_TILE
from jaxica._src.execution.sharding import Layout, layout_of, on_shards
from jaxica._src.execution.threads import n_workers, serial_blas
from jaxica._src.execution.tiles import tiled
from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import AnyArray

T = TypeVar("T")
Options = tuple[tuple[str, Hashable], ...]

_LONG_JOB = 2**18  # numbers in an argument


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


def _mapped(kernel: Callable[..., T], options: Options, depth: int, layout: Layout | None, args: PyTree) -> T:
    function: Callable[..., T] = partial(tiled, partial(kernel, **dict(options)))
    for _ in range(depth):
        function = jax.vmap(function)
    return function(*args) if layout is None else on_shards(function, layout, layout.spec[:depth], args)


_whole = jax.jit(_mapped, static_argnums=(0, 1, 2, 3))
# When every core has its own piece, splitting a loop over threads only makes them wait for each other.
_on_one_core = jax.jit(
    _mapped,
    static_argnums=(0, 1, 2, 3),
    compiler_options={
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512,
    },
)


def _awaited(result: T) -> T:
    """JAX's own wait does not hear an interrupt."""
    began = time.perf_counter()
    while not jax.tree.leaves(result)[0].is_ready():
        time.sleep(min((time.perf_counter() - began) / 50, 0.1))
    return result


def _piece_size(total: int, n_bytes: int, cores: int) -> int:
    """Members in a piece. On a CPU, 2 or 3 times a power of two, so that other batches reuse its code."""
    most = max(piece_bytes() * total // max(n_bytes, 1), 1)
    if not on_a_cpu():
        return -(-total // -(-total // most))
    if cores > 1:  # several pieces for each core even out their work, but lanes need large ones
        most = min(most, max(total // (4 * cores), LANES_TILE * (total >= cores * LANES_FROM)))
    elif most >= total:
        return total
    most = 2 ** (max(most, 1).bit_length() - 1)
    even = -(-total // (cores * -(-total // (cores * most))))
    step = 2 ** max(even.bit_length() - 2, 0)
    return step * -(-even // step)


@own_settings
def over_batch(kernel: Callable[..., T], batch: tuple[int, ...], *args: PyTree, **options: Hashable) -> T:
    """`kernel(*member, **options)` for each member of `args`, whose arrays all begin with the `batch` axes.

    Outside `jit`, a batch goes through in pieces: a host array then never sits on the device whole, and a
    CPU, where one compiled loop keeps to one core, works on as many pieces as it has cores. An
    accelerator receives one piece while it works on another.
    """
    leaves, total, depth = jax.tree.leaves(args), math.prod(batch), len(batch)
    layout, workers = layout_of(max(leaves, key=np.size), depth), n_workers()
    static = tuple(options.items())
    if total < 2 or layout is not None or is_traced(args):
        result = _whole(kernel, static, depth, layout, args)
        long = layout is None and max(x.size for x in leaves) > _LONG_JOB and not is_traced(result)
        return _awaited(result) if long and on_a_cpu() else result
    if workers > 1:
        args = jax.tree.map(np.asarray, args)  # views of the same memory
    on_host = sum(x.nbytes for x in jax.tree.leaves(args) if isinstance(x, np.ndarray))
    size = _piece_size(total, on_host, workers)
    if size >= total:
        return _whole(kernel, static, depth, None, args)
    program = _on_one_core if workers > 1 else _whole
    x64, device, on_cpu = jax.enable_x64.value, jax.default_device.value, on_a_cpu()

    @own_settings
    def run(first: int) -> T:
        start = min(first, total - size)  # the last piece overlaps its neighbour
        index = (
            slice(start, start + size) if depth == 1 else np.unravel_index(range(start, start + size), batch)
        )
        with jax.enable_x64(x64), jax.default_device(device):  # settings are local to a thread
            result = program(kernel, static, 1, None, jax.tree.map(lambda x: x[index], args))
        return jax.device_get(result) if on_cpu else jax.block_until_ready(result)

    def whole(*pieces: AnyArray) -> AnyArray:
        parts = [*pieces[:-1], pieces[-1][-total % size :]]
        return (np if on_cpu else jnp).concatenate(parts).reshape(*batch, *pieces[0].shape[1:])

    # When every core has its own piece, LAPACK's threads only get in each other's way.
    with serial_blas(), ThreadPoolExecutor(workers if on_cpu else 2) as pool:
        return jax.device_put(jax.tree.map(whole, *pool.map(run, range(0, total, size))))
