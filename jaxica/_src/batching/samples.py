"""Sums over the samples of one recording, in chunks that stay in cache."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.precision import full_precision

T = TypeVar("T")
Term = Callable[[Any, Array, Array | None], T]


def sum_over_samples(term: Term[T], parameters: Any, y: Array, mask: Array | None, width: int) -> T:
    """The sum of `term(parameters, chunk, used)` over chunks of `y` `(J, samples)`; `used` may be `None`.

    `width` is the number of temporaries that `term` makes for a sample: a chunk of them stays in cache.
    """
    budget = 2**16 if jax.default_backend() == "cpu" else 2**24
    n_chunks = -(-y.shape[-1] // max(budget // width, 1024))
    if n_chunks <= 1:
        return jax.checkpoint(term)(parameters, y, mask)
    return _chunked(term, n_chunks, parameters, y, mask)


def _total(term: Callable[[Array, Any], T], n_rows: int, n_chunks: int, chunks: Any = None) -> T:
    """The sum of `term(number, chunk)`. The chunk's number is given for each row, which makes cutting it out
    a gather: XLA does not vectorize a CPU loop whose addresses depend on a scalar."""

    def add(state: tuple[T, Array], chunk: Any) -> tuple[tuple[T, Array], None]:
        return (jax.tree.map(jnp.add, state[0], term(state[1], chunk)), state[1] + 1), None

    first = jnp.zeros(n_rows, int)
    shapes = jax.eval_shape(term, first, jax.tree.map(lambda x: x[0], chunks))
    zero = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lax.scan(add, (zero, first), chunks, n_chunks)[0][0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _chunked(term: Term[T], n_chunks: int, parameters: Any, y: Array, mask: Array | None) -> T:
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
@full_precision
def _chunked_jvp(term: Term[T], n_chunks: int, primals: Any, tangents: Any) -> tuple[T, T]:
    # The transpose of slicing in a loop adds a whole recording at each step, so derivatives scan a copy.
    def split(x: Array) -> Array:
        padded = jnp.pad(x, ((0, 0), (0, -x.shape[-1] % n_chunks)))
        return padded.reshape(len(x), n_chunks, -1).swapaxes(0, 1)

    @jax.checkpoint
    def total(parameters: Any, y: Array) -> T:
        used = split((jnp.ones(y.shape[-1], bool) if primals[2] is None else primals[2])[None])[:, 0]
        return _total(
            jax.checkpoint(lambda _, chunk: term(parameters, *chunk)), 1, n_chunks, (split(y), used)
        )

    return jax.jvp(total, primals[:2], tangents[:2])
