"""Whether a fit with further sources explains the cumulant better than chance would let it.

A source between two others adds only a small eigenvalue, which the noise of all the entries hides. A further
term has few parameters, so it has much less noise to beat.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.limits import max_sources, n_parameters
from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.loops import iterate
from jaxica._src.fit import model
from jaxica._src.fit.goal import Goal, degrees_of_freedom, sampled_goal
from jaxica._src.fit.model import Target, Terms
from jaxica._src.fit.search import descend
from jaxica._src.numerics.linalg import nonzero, safe_sqrt, squared, unit_columns
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Blocks, Statistics
from jaxica._src.statistics.whitening import whiten
from jaxica._src.types import Columns, Count, Flag, PerSource, Quartic, Scalar
from jaxica._src.uncertainty.blocks import SIGNIFICANT, T_SQUARED, in_like_units, variance

MOST_FURTHER = 4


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


def _moves(goal: Goal, blocks: Blocks) -> Float[Array, "K N N"]:
    """How far each block moves the target."""
    lifted, weight = hermitian.lift(blocks.axes), goal.target.weight
    lifted = lifted if weight is None else weight @ lifted
    return lifted @ blocks.moves()[1] @ lifted.T / goal.size


def _gain(before: Quartic, after: Quartic, freedom: Scalar, moves: Array, shares: Array) -> Scalar:
    """The squared t statistic of what a term takes from the residual. Its noise is how much that part of the
    cumulant varies between the blocks, and at least that of the parts that are left."""
    taken = before - after
    left, fall = squared(taken).sum() * squared(after).sum() / freedom, (before * taken).sum()
    noise = jnp.maximum(variance((moves * taken).sum((1, 2)) ** 2, shares), left)
    return jnp.where(fall > rounding_level(fall), fall**2 / nonzero(noise), 0)


def _luckiest(size: Count) -> Scalar:
    """The squared t statistic that is `SIGNIFICANT` for the best of all terms with `size` parameters. Noise
    of the fourth degree has about twice as many peaks for each further parameter."""
    errors, spread = jnp.sqrt(SIGNIFICANT**2 + np.log(4) * (size - 1)), 2 / 9 / size
    return T_SQUARED * size * (1 - spread + errors * jnp.sqrt(spread)) ** 3


def _gaps(columns: Columns, others: Columns, to_sensors: Array) -> PerSource:
    first, second = (unit_columns(in_like_units(to_sensors) @ x) for x in (columns, others))
    return jnp.arccos(jnp.sqrt(squared(second.conj().T @ first).max(0).clip(0, 1)))


def further_sources(statistics: Statistics, mixing: Columns) -> Further:
    """Fits the columns of `mixing`, then adds a term at a time where the residual is strongest."""
    statistics, (n_sensors, n_sources), complex = whiten(statistics), mixing.shape, statistics.complex
    assert statistics.blocks is not None
    limits = [max_sources(j, complex=complex) for j in range(1, n_sensors + 1)]
    most = min(n_sources + MOST_FURTHER, limits[-1])
    columns = jnp.pad(unit_columns(statistics.from_sensors() @ mixing), [(0, 0), (0, most - n_sources)])

    def step(state: _State, data: tuple[Target, Statistics, Array, Array]) -> _State:
        target, statistics, *blocks = data
        rank = jnp.maximum(statistics.live.sum(), 1)
        limit, each = jnp.asarray(limits)[rank - 1].clip(max=most), n_parameters(rank, complex)
        count, first = n_sources + state.n_fits, state.n_fits == 0

        before, new = model.residual(state.terms, target), (np.arange(most) == count - 1) & ~first
        start = jnp.where(new, _strongest(before, target.weight, state.terms), state.terms.columns)
        terms = descend(model.with_kurtoses(start, target), target, hot=False).point
        gain = _gain(before, model.residual(terms, target), degrees_of_freedom(statistics, count), *blocks)

        significant = ~first & (gain > _luckiest(each))
        credit = safe_sqrt(1 - T_SQUARED * each / nonzero(gain)) * (gain > 0)
        gaps = credit * _gaps(state.terms.columns[:, :n_sources], terms.columns, statistics.to_sensors())
        found = Further(
            state.found.n_sources + significant, jnp.where(state.n_fits == 1, gaps, state.found.gaps)
        )
        return _State(terms, state.n_fits + 1, (first | significant) & (count < limit), found)

    goal = sampled_goal(statistics, n_sources, weighted=model.is_dense(columns))
    zeros = jnp.zeros(most, goal.size.dtype)
    nothing = Further(jnp.int32(0), zeros[:n_sources])
    start = _State(Terms(columns, zeros, zeros[0]), jnp.int32(0), statistics.finite, nothing)
    blocks = statistics.blocks
    data = goal.target, statistics._replace(blocks=None), _moves(goal, blocks), blocks.shares
    return iterate(lambda state: state.growing, step, start, data).found
