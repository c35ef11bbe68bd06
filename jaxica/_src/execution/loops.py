"""Loops whose cost follows the work: a batch advances only the members that are still unfinished."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.numerics.linalg import take
from jaxica._src.numerics.precision import own_settings

type Members = tuple[Array, PyTree]  # which are unfinished, and the state

_SHARE, _WIDTH = 8, 32  # a batched loop advances one member in 8 at a time, in multiples of 32
_LIGHT = 1000  # numbers in a member whose step costs an accelerator little more than its launches
_FILLING, _STRIDE = 4096, 6  # such members that fill it, and their steps between answers when they are fewer
_VALID: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False, "unique_indices": True}


def select[T](condition: Array, first: T, second: T) -> T:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), first, second)


def zeros_like_result[T](function: Callable[..., T], *args: PyTree) -> T:
    """What a loop starts from, so that the function is compiled only inside it."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, *args))


def _together[T](
    unfinished: Callable[[T, PyTree], Array],
    step: Callable[[T, PyTree], T],
    axis: int,
    members: Members,
    data: PyTree,
    enough: Array | int,
    stride: int = 1,
) -> Members:
    """Advance all the members, `stride` steps at a time, until few `enough` are unfinished."""

    def advance(_: int, members: Members) -> Members:
        def kept(new: Array, old: Array) -> Array:
            return lax.select(lax.broadcast_in_dim(members[0], new.shape, [axis % new.ndim]), new, old)

        state = jax.tree.map(kept, step(members[1], data), members[1])
        return unfinished(state, data), state

    trip = partial(advance, 0) if stride == 1 else partial(lax.fori_loop, 0, stride, advance)
    return lax.while_loop(lambda members: members[0].sum() > enough, trip, members)


def _moved(tree: PyTree, source: int, target: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.moveaxis(x, source, target), tree)


def _on_a_share(
    run: Callable[[Members, PyTree], Members], axis: int, members: Members, data: PyTree
) -> Members:
    """`run` on a share, the unfinished first. The members lie along the first axis here, and `axis` in it."""
    size = len(members[0])
    chosen = lax.sort(jnp.arange(size) + size * ~members[0])[: _share(size)] % size  # faster than `argsort`
    few = run(*_moved(jax.tree.map(lambda x: take(x, chosen), (members, data)), 0, axis))
    return jax.tree.map(lambda x, new: x.at[chosen].set(new, **_VALID), members, _moved(few, axis, 0))


def _share(size: int) -> int:
    return min(size, _WIDTH * max(size // (_SHARE * _WIDTH), 1))


def in_turns[T](
    unfinished: Callable[[T, PyTree], Array],
    step: Callable[[T, PyTree], T],
    state: T,
    data: PyTree,
    axis: int,
    by_shares: bool,
) -> T:
    """`while unfinished(state, data): state = step(state, data)` for each member along `axis`, 0 or -1, so
    that a few hard members do not hold up the rest.

    `by_shares`, as on a CPU, a share of them advances until half are done, and waiting ones then take their
    places. On an accelerator, each launch and each answer has a price. So all advance until a share is left,
    then those until a share of them is, and once they are few they take several steps between answers.
    """
    together, active = partial(_together, unfinished, step, axis), unfinished(state, data)
    size, width = len(active), _share(len(active))
    light = all(x.size <= _LIGHT * size for x in jax.tree.leaves(data))

    def narrowing(members: Members, data: PyTree) -> Members:
        count = len(members[0])
        if _share(count) == count or not (count == size or (light and count == width >= _FILLING)):
            return together(members, data, 0, _STRIDE if light and count < size else 1)
        members = together(members, data, _share(count), 1 if count == size else _STRIDE // 2)
        return _moved(_on_a_share(narrowing, axis, *_moved((members, data), axis, 0)), 0, axis)

    def turn(members: Members) -> Members:
        enough = jnp.where(members[0].sum() > width, width // 2, 0)
        return _on_a_share(partial(together, enough=enough), axis, members, by_member)

    if not by_shares:
        return narrowing((active, state), data)[1]
    if width == size:
        return together((active, state), data, 0)[1]
    members, by_member = _moved(((active, state), data), axis, 0)
    return _moved(lax.while_loop(lambda members: members[0].any(), turn, members)[1], 0, axis)


def iterate[T](
    unfinished: Callable[[T], Array],
    step: Callable[[T, PyTree], T],
    state: T,
    data: PyTree,
    *,
    rare: bool = False,
) -> T:
    """`while unfinished(state): state = step(state, data)`, with no derivative, and `in_turns` under `vmap`.

    `step` must take every traced array from its arguments. If it is `rare`, a batch never takes it whole.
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
        state = in_turns(
            jax.vmap(lambda s, _: unfinished(s)), jax.vmap(step), state, data, axis=0, by_shares=rare
        )
        return state, jax.tree.map(lambda _: True, state)

    return loop(*jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x, jnp.result_type(x))), (state, data)))


def only_if[T](needed: Array, step: Callable[[T, PyTree], T], state: T, data: PyTree) -> T:
    """One `step` where it is `needed`. Unlike `lax.cond`, the other members of a batch do not pay for it."""
    return iterate(
        lambda s: s[0], lambda s, d: (jnp.array(False), step(s[1], d)), (needed, state), data, rare=True
    )[1]
