"""Loops whose cost follows the work: a batch advances only the members that are still unfinished."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.numerics.linalg import take
from jaxica._src.numerics.precision import own_settings

T = TypeVar("T")

_SHARE, _WIDTH = 8, 32  # a batched loop advances one member in 8 at a time, in multiples of 32
_VALID: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False, "unique_indices": True}


def select(condition: Array, first: T, second: T) -> T:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), first, second)


def zeros_like_result(function: Callable[..., T], *args: PyTree) -> T:
    """What a loop starts from, so that the function is compiled only inside it."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, *args))


def in_turns(
    unfinished: Callable[[T, PyTree], Array],
    step: Callable[[T, PyTree], T],
    state: T,
    data: PyTree,
    axis: int,
) -> T:
    """`while unfinished(state, data): state = step(state, data)` for each member along `axis`, 0 or -1.

    A share of the members advances together until half of them are done, and waiting ones then take their
    places. A few hard members therefore do not hold up the rest.
    """
    active = unfinished(state, data)
    width = min(len(active), _WIDTH * max(len(active) // (_SHARE * _WIDTH), 1))

    def run(active: Array, state: T, data: PyTree, *, enough: Array | int) -> tuple[Array, T]:
        def advance(current: tuple[Array, T]) -> tuple[Array, T]:
            def kept(new: Array, old: Array) -> Array:
                return lax.select(lax.broadcast_in_dim(current[0], new.shape, [axis % new.ndim]), new, old)

            state = jax.tree.map(kept, step(current[1], data), current[1])
            return unfinished(state, data), state

        return lax.while_loop(lambda current: current[0].sum() > enough, advance, (active, state))

    if width == len(active):
        return run(active, state, data, enough=0)[1]

    def moved(tree: PyTree, source: int, target: int) -> PyTree:
        return jax.tree.map(lambda x: jnp.moveaxis(x, source, target), tree)

    def turn(whole: tuple[Array, T]) -> tuple[Array, T]:
        chosen = jnp.argsort(~whole[0])[:width]
        few = jax.tree.map(lambda x: take(x, chosen), (*whole, data))
        few = run(*moved(few, 0, axis), enough=jnp.where(whole[0].sum() > width, width // 2, 0))
        return jax.tree.map(lambda x, new: x.at[chosen].set(new, **_VALID), whole, moved(few, axis, 0))

    state, data = moved((state, data), axis, 0)
    return moved(lax.while_loop(lambda whole: whole[0].any(), turn, (active, state))[1], 0, axis)


def iterate(unfinished: Callable[[T], Array], step: Callable[[T, PyTree], T], state: T, data: PyTree) -> T:
    """`while unfinished(state): state = step(state, data)`, with no derivative, and `in_turns` under `vmap`.

    `step` must take every traced array from its arguments.
    """

    @jax.custom_batching.custom_vmap
    def loop(state: T, data: PyTree) -> T:
        return lax.while_loop(unfinished, lambda s: step(s, data), state)

    @loop.def_vmap
    @own_settings
    def batched(size: int, mapped: PyTree, *args: PyTree) -> tuple[T, PyTree]:
        state, data = jax.tree.map(
            lambda x, m: x if m else lax.broadcast(x, (size,)), list(args), list(mapped)
        )
        state = in_turns(jax.vmap(lambda s, _: unfinished(s)), jax.vmap(step), state, data, axis=0)
        return state, jax.tree.map(lambda _: True, state)

    return loop(*jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x, jnp.result_type(x))), (state, data)))


def only_if(needed: Array, step: Callable[[T, PyTree], T], state: T, data: PyTree) -> T:
    """One `step` where it is `needed`. Unlike `lax.cond`, the other members of a batch do not pay for it."""
    return iterate(lambda s: s[0], lambda s, d: (jnp.array(False), step(s[1], d)), (needed, state), data)[1]
