"""Whether a fit with further sources explains the cumulant better than chance would let it.

A source between two others adds only a small eigenvalue, which the noise of all the entries hides. A further
term has few parameters, so it has much less noise to beat.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.limits import max_sources, n_entries
from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.loops import iterate
from jaxica._src.fit import model
from jaxica._src.fit.goal import Goal, sampled_goal
from jaxica._src.fit.model import Terms
from jaxica._src.fit.search import descend
from jaxica._src.numerics.linalg import nonzero, safe_sqrt, squared, unit_columns
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import Columns, Count, Flag, PerSource, Quartic, Scalar
from jaxica._src.uncertainty.blocks import SIGNIFICANT, T_SQUARED, in_like_units, variance

ROOM = 4  # further sources that are tried


class Further(NamedTuple):
    n_sources: Count
    """How many are significant."""
    gaps: PerSource
    """The angle by which one more turns each column, less the share of its gain that chance explains."""


class _State(NamedTuple):
    terms: Terms
    """With zeros where no source has been added yet."""
    n_fits: Count
    growing: Flag
    found: Further


def _strongest(residual: Quartic, weight: Quartic | None, terms: Terms) -> Columns:
    """Of the directions whose kurtosis has the sign of some term, behind which a source could hide."""
    values, vectors = spectrum(residual)
    best = vectors[:, (values * jnp.sign(terms.kurtoses)[:, None]).max(0).argmax(), None]
    best = best if weight is None else solve_definite(weight, best)
    return dominant_columns(best, jnp.iscomplexobj(terms.columns))


def _gain(before: Quartic, after: Quartic, freedom: Count, goal: Goal, statistics: Statistics) -> Scalar:
    """The squared t statistic of what a term takes from the residual. Its noise is how much that part of the
    cumulant varies between the blocks, and at least that of the parts that are left."""
    assert statistics.blocks is not None
    blocks, weight, taken = statistics.blocks, goal.target.weight, before - after
    lifted = hermitian.lift(blocks.axes)
    lifted = lifted if weight is None else weight @ lifted
    moves = (blocks.moves()[1] * (lifted.T @ taken @ lifted)).sum((1, 2)) / goal.size
    left, fall = squared(taken).sum() * squared(after).sum() / freedom, (before * taken).sum()
    noise = jnp.maximum(variance(moves**2, blocks.shares), left)
    return jnp.where(fall > rounding_level(fall), fall**2 / nonzero(noise), 0)


def _luckiest(n_parameters: Count) -> Scalar:
    """The squared t statistic that is `SIGNIFICANT` for the best of all directions. Noise of the fourth
    degree has about twice as many peaks for each further parameter."""
    errors, spread = jnp.sqrt(SIGNIFICANT**2 + np.log(4) * (n_parameters - 1)), 2 / 9 / n_parameters
    return T_SQUARED * n_parameters * (1 - spread + errors * jnp.sqrt(spread)) ** 3


def _gaps(columns: Columns, others: Columns, to_sensors: Array) -> PerSource:
    first, second = (unit_columns(in_like_units(to_sensors) @ x) for x in (columns, others))
    return jnp.arccos(jnp.sqrt(squared(second.conj().T @ first).max(0).clip(0, 1)))


def further_sources(statistics: Statistics, mixing: Columns) -> Further:
    """Fits the columns of `mixing`, then adds a term at a time where the residual is strongest."""
    statistics, (n_sensors, n_sources), complex = whiten(statistics), mixing.shape, statistics.complex
    ranks = range(1, n_sensors + 1)
    table = np.array([(max_sources(j, complex=complex), n_entries(j, complex)) for j in ranks])
    most = min(n_sources + ROOM, table[-1, 0])
    columns = unit_columns(statistics.frame.forward * statistics.scale() @ mixing)
    columns = jnp.pad(columns, [(0, 0), (0, most - n_sources)])

    def step(state: _State, data: tuple[Goal, Statistics]) -> _State:
        goal, statistics = data
        target, rank = goal.target, jnp.maximum(statistics.live.sum(), 1)
        (limit, entries), n_parameters = jnp.asarray(table)[rank - 1], 2 * rank - 1 if complex else rank
        count, first = n_sources + state.n_fits, state.n_fits == 0

        before, new = model.residual(state.terms, target), (np.arange(most) == count - 1) & ~first
        start = jnp.where(new, _strongest(before, target.weight, state.terms), state.terms.columns)
        terms = descend(model.with_kurtoses(start, target), target, hot=False).point
        gain = _gain(before, model.residual(terms, target), entries - count * n_parameters, goal, statistics)

        significant = ~first & (gain > _luckiest(n_parameters))
        credit = safe_sqrt(1 - T_SQUARED * n_parameters / nonzero(gain)) * (gain > 0)
        gaps = credit * _gaps(state.terms.columns[:, :n_sources], terms.columns, statistics.to_sensors())
        found = Further(
            state.found.n_sources + significant, jnp.where(state.n_fits == 1, gaps, state.found.gaps)
        )
        return _State(terms, state.n_fits + 1, (first | significant) & (count < limit.clip(max=most)), found)

    goal = sampled_goal(statistics, n_sources, weighted=model.is_dense(columns))
    zeros = jnp.zeros(most, goal.size.dtype)
    nothing = Further(jnp.int32(0), zeros[:n_sources])
    start = _State(Terms(columns, zeros, zeros[0]), jnp.int32(0), statistics.finite, nothing)
    return iterate(lambda state: state.growing, step, start, (goal, statistics)).found
