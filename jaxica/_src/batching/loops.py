"""Loops whose cost follows the work: over the members still unfinished, and over chunks of samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.precision import full_precision

T = TypeVar("T")

_SHARE = 8  # a batched loop advances one in this many members at a time


def select(condition: Array, first: T, second: T) -> T:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), first, second)


def iterate(unfinished: Callable[[T], Array], step: Callable[[T, Any], T], state: T, data: Any) -> T:
    """`while unfinished(state): state = step(state, data)`, with no derivative.

    Under `vmap` each step gathers only unfinished members, so a few hard ones do not hold up the rest.
    `step` must take every traced array from its arguments.
    """

    @jax.custom_batching.custom_vmap
    def loop(state: T, data: Any) -> T:
        return lax.while_loop(unfinished, lambda s: step(s, data), state)

    @loop.def_vmap
    @full_precision
    def batched(size: int, mapped: Any, *args: Any) -> tuple[T, Any]:
        state, data = jax.tree.map(
            lambda x, m: x if m else lax.broadcast(x, (size,)), list(args), list(mapped)
        )

        def advance(state: T) -> T:
            chosen = jnp.argsort(~jax.vmap(unfinished)(state))[: max(size // _SHARE, min(size, 64))]
            members = jax.tree.map(lambda x: x[chosen], (state, data))
            moved = jax.vmap(lambda s, d: select(unfinished(s), step(s, d), s))(*members)
            return jax.tree.map(lambda x, new: x.at[chosen].set(new, unique_indices=True), state, moved)

        state = lax.while_loop(lambda s: jax.vmap(unfinished)(s).any(), advance, state)
        return state, jax.tree.map(lambda _: True, state)

    return loop(*jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x, jnp.result_type(x))), (state, data)))


def only_if(needed: Array, step: Callable[[T, Any], T], state: T, data: Any) -> T:
    """One `step` where it is `needed`. Unlike `lax.cond`, the other members of a batch do not pay for it."""
    return iterate(lambda s: s[0], lambda s, d: (jnp.array(False), step(s[1], d)), (needed, state), data)[1]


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


def _total(term: Callable[[Any], T], chunks: Any) -> T:
    shapes = jax.eval_shape(term, jax.tree.map(lambda x: x[0], chunks))
    zero = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lax.scan(lambda total, chunk: (jax.tree.map(jnp.add, total, term(chunk)), None), zero, chunks)[0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _chunked(term: Term[T], n_chunks: int, parameters: Any, y: Array, mask: Array | None) -> T:
    n_samples = y.shape[-1]
    size = -(-n_samples // n_chunks)

    def chunk(first: Array) -> T:
        start = jnp.minimum(first, n_samples - size)
        used = None if mask is None else lax.dynamic_slice_in_dim(mask, start, size)
        if size * n_chunks > n_samples:  # the last chunk overlaps its neighbour
            fresh = start + jnp.arange(size) >= first
            used = fresh if used is None else used & fresh
        return term(parameters, lax.dynamic_slice_in_dim(y, start, size, axis=1), used)

    return _total(chunk, size * jnp.arange(n_chunks))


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
        return _total(jax.checkpoint(lambda chunk: term(parameters, *chunk)), (split(y), used))

    return jax.jvp(total, primals[:2], tangents[:2])
