"""The best of many descents, for objectives that have local minima."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from jaxica._src.execution.loops import iterate, select
from jaxica._src.solvers.levenberg import Fit
from jaxica._src.types import Count, Flag, Scalar


class Effort(NamedTuple):
    """At least `least` descents and at most `most`. Costs within the share `tie` count as equal."""

    least: int = 1
    most: int = 1
    patience: int = 1
    """Stop after this many descents in a row that gain nothing,"""
    confirmations: int = 2**30
    """or once this many have ended at the lowest cost."""
    tie: float = 1e-3


class Search(NamedTuple):
    best: Fit
    rival: Scalar
    """The lowest cost reached at a clearly different point."""
    attempts: Count
    stale: Count
    repeats: Count


def best_of_starts(
    descend: Callable[[Search, PyTree], tuple[Fit, Flag | bool]],
    blank: PyTree,
    data: PyTree,
    effort: Effort,
    level: Scalar,
    *,
    first: Count | int = 0,
    differ: Callable[[PyTree, PyTree], Flag] | None = None,
) -> Search:
    """Call `descend(search, data)`, counting from `first`, until a fit costs no more than `level`.

    It returns a fit, and whether that only resumed the best one, which must then halve its cost to count as
    a gain. `blank` has the shape of a point. A rival is kept if `differ` can tell two points apart.
    """

    def attempt(search: Search, data: PyTree) -> Search:
        best, rival = search.best, search.rival
        fit, resumed = descend(search, data)
        gained = fit.cost < (1 - effort.tie) * best.cost
        tied = ~gained & (fit.cost < (1 + effort.tie) * best.cost)
        if differ is not None:
            loser = jnp.maximum(fit.cost, best.cost)
            rival = jnp.where(differ(fit.point, best.point), jnp.minimum(rival, loser), rival)
        return Search(
            # On a tie the earlier start stays, which may be the caller's.
            select(gained | (tied & fit.converged & ~best.converged), fit, best),
            rival,
            search.attempts + 1,
            jnp.where(jnp.where(resumed, fit.cost < best.cost / 2, gained), 0, search.stale + 1),
            jnp.where(gained, 1, search.repeats + tied),
        )

    def unfinished(search: Search, level: Scalar) -> Flag:
        hopeful = (search.attempts < effort.most) & (search.stale < effort.patience)
        solved = (search.best.cost <= level) & search.best.converged & (search.attempts >= effort.least)
        return hopeful & ~solved & (search.repeats < effort.confirmations)

    never, zero = jnp.full_like(level, jnp.inf), jnp.array(0)
    search = Search(Fit(blank, never, jnp.array(False)), never, zero + first, zero, zero)
    if effort.most == 1:
        return attempt(*lax.stop_gradient((search, data)))
    return iterate(lambda s: unfinished(*s), lambda s, d: (attempt(s[0], d), s[1]), (search, level), data)[0]
