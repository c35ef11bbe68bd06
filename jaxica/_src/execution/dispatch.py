"""Carry a kernel for one mixture over a batch: traced, sharded, or from the host in pieces."""

import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxica._src.execution.few import first_members, fits_a_room, in_a_room
from jaxica._src.execution.memory import on_a_cpu, piece_bytes
from jaxica._src.execution.pieces import in_pieces, piece_size
from jaxica._src.execution.schedule import LANES_FROM
from jaxica._src.execution.sharding import Layout, layout_of, on_shards
from jaxica._src.execution.threads import n_workers
from jaxica._src.execution.tiles import tiled
from jaxica._src.numerics.precision import own_settings

type Options = tuple[tuple[str, Hashable], ...]

_LONG_JOB = 2**18  # numbers in an argument
# When every core has its own piece, splitting a loop over threads only makes them wait for each other.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


def _mapped[T](
    kernel: Callable[..., T], options: Options, depth: int, layout: Layout | None, args: PyTree
) -> T:
    function: Callable[..., T] = partial(tiled, partial(kernel, **dict(options)))
    for _ in range(depth):
        function = jax.vmap(function)
    return function(*args) if layout is None else on_shards(function, layout, layout.spec[:depth], args)


def _first_members[T](kernel: Callable[..., T], options: Options, count: jax.Array, args: PyTree) -> T:
    return first_members(partial(tiled, partial(kernel, **dict(options))), count, args)


_whole = jax.jit(_mapped, static_argnums=(0, 1, 2, 3))
_many = jax.jit(_mapped, static_argnums=(0, 1, 2, 3), compiler_options=_ONE_CORE)
_few = jax.jit(_first_members, static_argnums=(0, 1), compiler_options=_ONE_CORE)


def _on_one_core[T](kernel: Callable[..., T], options: Options, args: PyTree) -> T:
    if fits_a_room(args):
        return in_a_room(partial(_few, kernel, options), args)
    return _many(kernel, options, 1, None, args)


def _awaited[T](result: T) -> T:
    """JAX's own wait does not hear an interrupt."""
    began = time.perf_counter()
    while not jax.tree.leaves(result)[0].is_ready():
        time.sleep(min((time.perf_counter() - began) / 50, 0.1))
    return result


@own_settings
def over_batch[T](kernel: Callable[..., T], batch: tuple[int, ...], *args: PyTree, **options: Hashable) -> T:
    """`kernel(*member, **options)` for each member of `args`, whose arrays begin with the `batch` axes."""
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
    size = piece_size(total, on_host, workers)
    if size >= total:
        return _whole(kernel, static, depth, None, args)
    program = (
        partial(_on_one_core, kernel, static) if workers > 1 else partial(_whole, kernel, static, 1, None)
    )
    return in_pieces(program, batch, args, size)


class Stage(NamedTuple):
    kernel: Callable[..., PyTree]
    options: dict[str, Hashable]


@own_settings
def in_stages(first: Stage, second: Stage, batch: tuple[int, ...], args: tuple, more: tuple) -> PyTree:
    """`second(first(*args), *more)` for each member, as two programs.

    Each core of a CPU takes its own pieces through both, so that what passes between them is never joined.
    That is not worth a large piece of long recordings.
    """
    leaves, total, workers = jax.tree.leaves((args, more)), math.prod(batch), n_workers()

    def both(piece: tuple[tuple, tuple]) -> PyTree:
        middle = _on_one_core(first.kernel, tuple(first.options.items()), piece[0])
        return _on_one_core(second.kernel, tuple(second.options.items()), (middle, *piece[1]))

    if (
        min(workers, total) > 1
        and not is_traced(leaves)
        and not layout_of(max(leaves, key=np.size), len(batch))
    ):
        n_bytes = sum(x.nbytes for x in leaves)
        size = piece_size(total, n_bytes if total < workers * LANES_FROM else 0, workers)
        if size * n_bytes <= 4 * piece_bytes() * total:
            return in_pieces(both, batch, jax.tree.map(np.asarray, (args, more)), size)
    middle = over_batch(first.kernel, batch, *args, **first.options)
    return over_batch(second.kernel, batch, middle, *more, **second.options)
