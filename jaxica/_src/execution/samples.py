"""Sums over the samples of one recording, in chunks that stay in cache."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import Mask, Samples

T = TypeVar("T")
Term = Callable[[PyTree, Samples, Mask], T]


def cached_length(width: int) -> int:
    """The samples in a chunk whose temporaries, `width` for each, stay in cache."""
    return max((2**16 if jax.default_backend() == "cpu" else 2**24) // width, 1024)


def split(x: Array, count: int) -> Array:
    """`(..., T)` as `count` stretches along a new first axis, padded with zeros."""
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % count)])
    return jnp.moveaxis(x.reshape(*x.shape[:-1], count, -1), -2, 0)


def sum_over_samples(term: Term[T], parameters: PyTree, y: Samples, mask: Mask, length: int) -> T:
    """The sum of `term(parameters, chunk, used)` over chunks of at most this `length`."""
    n_chunks = -(-y.shape[-1] // length)
    if n_chunks <= 1:
        return jax.checkpoint(term)(parameters, y, mask)
    return _chunked(term, n_chunks, parameters, y, mask)


def _total(term: Callable[[Array, PyTree], T], n_rows: int, n_chunks: int, chunks: PyTree = None) -> T:
    """The sum of `term(number, chunk)`. The chunk's number is given for each row, which makes cutting it out
    a gather: XLA does not vectorize a CPU loop whose addresses depend on a scalar."""

    def add(state: tuple[T, Array], chunk: PyTree) -> tuple[tuple[T, Array], None]:
        return (jax.tree.map(jnp.add, state[0], term(state[1], chunk)), state[1] + 1), None

    first = jnp.zeros(n_rows, int)
    shapes = jax.eval_shape(term, first, jax.tree.map(lambda x: x[0], chunks))
    zero = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lax.scan(add, (zero, first), chunks, n_chunks)[0][0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _chunked(term: Term[T], n_chunks: int, parameters: PyTree, y: Samples, mask: Mask) -> T:
    n_samples = y.shape[-1]
    size = -(-n_samples // n_chunks)
    cut = partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)

    def chunk(number: Array, _: None) -> T:
        start = jnp.minimum(number * size, n_samples - size)
        used = None if mask is None else cut(mask, start[0])
        if size * n_chunks > n_samples:  # the last chunk overlaps its neighbour
            fresh = jnp.arange(size) >= (number * size - start)[0]
            used = fresh if used is None else used & fresh
        return term(parameters, jax.vmap(cut)(y, start), used)

    return _total(chunk, len(y), n_chunks)


@_chunked.defjvp
@own_settings
def _chunked_jvp(term: Term[T], n_chunks: int, primals: PyTree, tangents: PyTree) -> tuple[T, T]:
    # The transpose of slicing in a loop adds a whole recording at each step, so derivatives scan a copy.
    @jax.checkpoint
    def total(parameters: PyTree, y: Samples) -> T:
        used = jnp.ones(y.shape[-1], bool) if primals[2] is None else primals[2]
        chunks = split(y, n_chunks), split(used, n_chunks)
        return _total(jax.checkpoint(lambda _, chunk: term(parameters, *chunk)), 1, n_chunks, chunks)

    return jax.jvp(total, primals[:2], tangents[:2])
