"""A batch outside `jit`, in pieces.

A host array then never sits on the device whole, and a CPU, where one compiled loop keeps to one core, works
on as many pieces as it has cores. An accelerator receives one piece while it works on another.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxica._src.execution.few import ROOM
from jaxica._src.execution.memory import on_a_cpu, piece_bytes
from jaxica._src.execution.schedule import LANES_FROM, LANES_TILE
from jaxica._src.execution.threads import n_workers, serial_blas
from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import AnyArray


def piece_size(total: int, n_bytes: int, cores: int) -> int:
    """Members in a piece. On a CPU, 2 or 3 times a power of two, so that other batches reuse its code."""
    most = max(piece_bytes() * total // max(n_bytes, 1), 1)
    if not on_a_cpu():
        return -(-total // -(-total // most))
    if cores > 1:  # several pieces for each core even out their work, but lanes need large ones
        least = LANES_TILE if total >= cores * LANES_FROM else ROOM * (n_bytes < piece_bytes())
        most = min(most, max(total // (4 * cores), least))
    elif most >= total:
        return total
    most = 2 ** (max(most, 1).bit_length() - 1)
    even = -(-total // (cores * -(-total // (cores * most))))
    step = 2 ** max(even.bit_length() - 2, 0)
    return step * -(-even // step)


def in_pieces[T](function: Callable[[PyTree], T], batch: tuple[int, ...], args: PyTree, size: int) -> T:
    """The results of `function` on each `size` members of `args`, which it gets along one axis."""
    total, x64, device, on_cpu = math.prod(batch), jax.enable_x64.value, jax.default_device.value, on_a_cpu()

    @own_settings
    def run(first: int) -> T:
        start = min(first, total - size)  # the last piece overlaps its neighbour
        index = (
            np.unravel_index(range(start, start + size), batch) if batch[1:] else np.s_[start : start + size]
        )
        with jax.enable_x64(x64), jax.default_device(device):  # settings are local to a thread
            result = function(jax.tree.map(lambda x: x[index], args))
        return jax.tree.map(np.asarray, result) if on_cpu else jax.block_until_ready(result)

    def whole(*pieces: AnyArray) -> AnyArray:
        parts = [*pieces[:-1], pieces[-1][-total % size :]]
        return (np if on_cpu else jnp).concatenate(parts).reshape(*batch, *pieces[0].shape[1:])

    # When every core has its own piece, LAPACK's threads only get in each other's way.
    with serial_blas(), ThreadPoolExecutor(n_workers() if on_cpu else 2) as pool:
        return jax.device_put(jax.tree.map(whole, *pool.map(run, range(0, total, size))))
