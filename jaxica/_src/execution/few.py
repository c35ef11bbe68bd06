"""A few small members on one core, by a program that does not depend on how many they are.

It has room for a fixed number and is told where to stop, so another size of batch compiles nothing.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jaxica._src.execution.loops import zeros_like_result
from jaxica._src.execution.schedule import member

ROOM = 16  # members, beside which the millisecond that Python spends on a call is small
_BYTES = 2**22  # beyond which filling the room costs too much


def first_members[T](kernel: Callable[..., T], count: Array, args: PyTree) -> T:
    """`kernel` on the first `count` members of `args`, and zeros for the rest."""
    one = jax.jit(lambda i: kernel(*jax.tree.map(partial(member, i=i), args)))
    blank = jax.tree.map(lambda x: lax.broadcast(x, (ROOM,)), zeros_like_result(one, jnp.zeros_like(count)))

    def step(i: Array, results: T) -> T:
        return jax.tree.map(lambda x, new: lax.dynamic_update_index_in_dim(x, new, i, 0), results, one(i))

    return lax.fori_loop(0, count, step, blank)


def fits_a_room(args: PyTree) -> bool:
    leaves = jax.tree.leaves(args)
    size = len(leaves[0])
    return size <= ROOM and ROOM * sum(x.nbytes for x in leaves) <= size * _BYTES


def in_a_room[T](program: Callable[[np.int32, PyTree], T], args: PyTree) -> T:
    """The results of `program`, a compiled `first_members`, for the members of `args`."""
    size = len(jax.tree.leaves(args)[0])
    if size == ROOM:
        return program(np.int32(size), args)
    filled = jax.tree.map(lambda x: np.concatenate([x, np.zeros((ROOM - size, *x.shape[1:]), x.dtype)]), args)
    return jax.tree.map(lambda x: np.asarray(x)[:size], program(np.int32(size), filled))
