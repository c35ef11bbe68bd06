"""Loops whose cost follows the work: over the members still unfinished, and over chunks of samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.linalg import take
from jaxica._src.precision import full_precision

T = TypeVar("T")

_SHARE, _WIDTH = 8, 32  # a batched loop advances one member in 8 at a time, in multiples of 32
_VALID: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False, "unique_indices": True}


def select(condition: Array, first: T, second: T) -> T:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), first, second)


def rows_from(x: Array, start: Array, count: int) -> Array:
    """`x[start : start + count]`, repeating the last row beyond the end.

    It is a gather because XLA does not vectorize a CPU loop that is fused with a dynamic slice.
    """
    return take(x, jnp.minimum(start + jnp.arange(count), len(x) - 1))


def in_turns(
    unfinished: Callable[[T, Any], Array], step: Callable[[T, Any], T], state: T, data: Any, axis: int
) -> T:
    """`while unfinished(state, data): state = step(state, data)` for each member along `axis`, 0 or -1.

    A share of the members advances together until half of them are done, and waiting ones then take their
    places. A few hard members therefore do not hold up the rest.
    """
    active = unfinished(state, data)
    width = min(len(active), _WIDTH * max(len(active) // (_SHARE * _WIDTH), 1))

    def run(active: Array, state: T, data: Any, *, enough: Array | int) -> tuple[Array, T]:
        def advance(current: tuple[Array, T]) -> tuple[Array, T]:
            def kept(new: Array, old: Array) -> Array:
                return lax.select(lax.broadcast_in_dim(current[0], new.shape, [axis % new.ndim]), new, old)

            state = jax.tree.map(kept, step(current[1], data), current[1])
            return unfinished(state, data), state

        return lax.while_loop(lambda current: current[0].sum() > enough, advance, (active, state))

    if width == len(active):
        return run(active, state, data, enough=0)[1]

    def moved(tree: Any, source: int, target: int) -> Any:
        return jax.tree.map(lambda x: jnp.moveaxis(x, source, target), tree)

    def turn(whole: tuple[Array, T]) -> tuple[Array, T]:
        chosen = jnp.argsort(~whole[0])[:width]
        few = jax.tree.map(lambda x: take(x, chosen), (*whole, data))
        few = run(*moved(few, 0, axis), enough=jnp.where(whole[0].sum() > width, width // 2, 0))
        return jax.tree.map(lambda x, new: x.at[chosen].set(new, **_VALID), whole, moved(few, axis, 0))

    state, data = moved((state, data), axis, 0)
    return moved(lax.while_loop(lambda whole: whole[0].any(), turn, (active, state))[1], 0, axis)


def iterate(unfinished: Callable[[T], Array], step: Callable[[T, Any], T], state: T, data: Any) -> T:
    """`while unfinished(state): state = step(state, data)`, with no derivative, and `in_turns` under `vmap`.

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
        state = in_turns(jax.vmap(lambda s, _: unfinished(s)), jax.vmap(step), state, data, axis=0)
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
        # A start for each row makes this a gather, for the reason that `rows_from` gives.
        cut = jax.vmap(partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False))
        return term(parameters, cut(y, start + jnp.zeros(len(y), int)), used)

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
