"""Sums over the samples of one recording, in chunks that stay in cache."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.execution.loops import zeros_like_result
from jaxica._src.execution.platforms import by_platform
from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import Mask, Samples

type Term[T] = Callable[[PyTree, Samples, Mask], T]
type Grid = tuple[int, int]  # blocks, and chunks in each

N_BLOCKS = 16  # more would give steadier errors, but only for samples that are correlated over less
_WIDER = 256  # times a CPU's chunk is an accelerator's


def cached_length(width: int) -> int:
    """The samples in a chunk whose temporaries, `width` for each, stay in a CPU's cache."""
    return max(2**16 // width, 1024)


def split(x: Array, count: int) -> Array:
    """`(..., T)` as `count` stretches along a new first axis, padded with zeros."""
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % count)])
    return jnp.moveaxis(x.reshape(*x.shape[:-1], count, -1), -2, 0)


def every(y: Samples, mask: Mask) -> Array:
    return jnp.ones(y.shape[-1], bool) if mask is None else mask


def evened(y: Samples, mask: Mask) -> tuple[Samples, Mask]:
    """With the stretch from the first sample in use to the last spread over all the blocks."""
    if mask is None:
        return y, mask
    first, end, length = mask.argmax(), len(mask) - mask[::-1].argmax(), -(-len(mask) // N_BLOCKS)
    share = -(-(end - first) // N_BLOCKS)
    starts = first + share * jnp.arange(N_BLOCKS)

    def blocks(row: Array) -> Array:
        padded = jnp.pad(row, (0, length + N_BLOCKS))
        return jax.vmap(lambda start: lax.dynamic_slice(padded, [start], [length]))(starts)

    return jax.vmap(blocks)(y).reshape(len(y), -1), (blocks(mask) & (jnp.arange(length) < share)).ravel()


def _in_chunks[T](function: Callable[..., T], length: int, parameters: PyTree, y: Samples, mask: Mask) -> T:
    """`function(length, parameters, y, mask)`, with the length of a chunk that suits the platform."""
    if y.shape[-1] <= length:
        return function(length, parameters, y, mask)
    return by_platform(partial(function, length), partial(function, _WIDER * length), parameters, y, mask)


def sum_over_samples[T](term: Term[T], parameters: PyTree, y: Samples, mask: Mask, length: int) -> T:
    """The sum of `term(parameters, chunk, used)` over chunks, which on a CPU have at most this `length`."""

    def total(length: int, parameters: PyTree, y: Samples, mask: Mask) -> T:
        if y.shape[-1] <= length:
            return jax.checkpoint(term)(parameters, y, mask)
        return jax.tree.map(
            lambda x: x[0], _chunked(term, (1, -(-y.shape[-1] // length)), parameters, y, mask)
        )

    return _in_chunks(total, length, parameters, y, mask)


def sum_over_blocks[T](
    rows: Term[Array], term: Term[T], parameters: PyTree, y: Samples, mask: Mask, length: int
) -> T:
    """For each of `N_BLOCKS` equal, contiguous blocks, along a new first axis, the sum of `term` on the
    `rows` that its samples give. Those must be zero for a sample that is not in use."""

    def chunk(parameters: PyTree, y: Samples, used: Mask) -> T:
        return term(parameters, rows(parameters, y, used), used)

    def at_once(parameters: PyTree, y: Samples, mask: Mask) -> T:
        x = rows(parameters, y, mask)
        # The mask goes as floats, since XLA does not vectorize the padding of booleans.
        blocks = split(x, N_BLOCKS), split(every(y, mask).astype(x.real.dtype), N_BLOCKS)
        return jax.vmap(term, (None, 0, 0))(parameters, *blocks)

    def total(length: int, parameters: PyTree, y: Samples, mask: Mask) -> T:
        if y.shape[-1] <= 2 * length:
            return jax.checkpoint(at_once)(parameters, y, mask)
        return _chunked(chunk, (N_BLOCKS, -(-y.shape[-1] // (N_BLOCKS * length))), parameters, y, mask)

    return _in_chunks(total, length, parameters, y, mask)


def _total[T](term: Callable[[Array, PyTree], T], n_rows: int, shape: Grid, chunks: PyTree = None) -> T:
    """Each block's sum of `term(number, chunk)`. The chunk's number is given for each row, which makes
    cutting it out a gather: XLA does not vectorize a CPU loop whose addresses depend on a scalar."""

    def add(state: tuple[Array, T], chunk: PyTree) -> tuple[tuple[Array, T], None]:
        return (state[0] + 1, jax.tree.map(jnp.add, state[1], term(state[0], chunk))), None

    def block(number: Array, chunks: PyTree) -> tuple[Array, T]:
        return lax.scan(add, (number, zero), chunks, shape[1])[0]

    first = jnp.zeros(n_rows, int)
    zero = zeros_like_result(term, first, jax.tree.map(lambda x: x[0, 0], chunks))
    return lax.scan(block, first, chunks, shape[0])[1]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _chunked[T](term: Term[T], shape: Grid, parameters: PyTree, y: Samples, mask: Mask) -> T:
    n_samples, n_chunks = y.shape[-1], math.prod(shape)
    size = -(-n_samples // n_chunks)
    cut = partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)

    def chunk(number: Array, _: None) -> T:
        start = jnp.minimum(number * size, n_samples - size)
        used = None if mask is None else cut(mask, start[0])
        if size * n_chunks > n_samples:  # the last chunk overlaps its neighbour
            fresh = jnp.arange(size) >= (number * size - start)[0]
            used = fresh if used is None else used & fresh
        return term(parameters, jax.vmap(cut)(y, start), used)

    return _total(chunk, len(y), shape)


@_chunked.defjvp
@own_settings
def _chunked_jvp[T](term: Term[T], shape: Grid, primals: PyTree, tangents: PyTree) -> tuple[T, T]:
    # The transpose of slicing in a loop adds a whole recording at each step, so derivatives scan a copy.
    @jax.checkpoint
    def total(parameters: PyTree, y: Samples) -> T:
        chunks = [split(x, math.prod(shape)) for x in (y, every(y, primals[2]))]
        chunks = [x.reshape(*shape, *x.shape[1:]) for x in chunks]
        return _total(jax.checkpoint(lambda _, chunk: term(parameters, *chunk)), 1, shape, chunks)

    return jax.jvp(total, primals[:2], tangents[:2])


def for_each_sample(
    function: Callable[[PyTree, Samples], Array], parameters: PyTree, y: Samples, length: int
) -> Array:
    """`function(parameters, y)`, a number for each sample, from chunks. It has no reverse derivative."""

    def each(length: int, parameters: PyTree, y: Samples, _: None) -> Array:
        def write(number: Array, result: Array) -> Array:
            start = jnp.minimum(number * length, y.shape[-1] - length)
            chunk = lax.dynamic_slice_in_dim(y, start, length, 1)
            return lax.dynamic_update_slice(result, function(parameters, chunk), [start])

        if y.shape[-1] <= length:
            return function(parameters, y)
        return lax.fori_loop(0, -(-y.shape[-1] // length), write, zeros_like_result(function, parameters, y))

    return _in_chunks(each, length, parameters, y, None)
