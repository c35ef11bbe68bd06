"""The errors of columns that were fitted to the cumulant, or found from it by the algebra alone."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.fit import model
from jaxica._src.fit.goal import Goal
from jaxica._src.fit.model import Target, Terms
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    nonzero,
    off_diagonal,
    real_rows,
    squared,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.krylov import krylov
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Blocks, Statistics
from jaxica._src.types import PerSource, Scalar
from jaxica._src.uncertainty.blocks import LEAST_REST, SIGNIFICANT, Errors, recurs, turns, variance

_RIVAL = 0.13  # the squared tangent of the 20 degrees from which another fit counts as a rival
_CLOSE = 2  # standard errors, within which a rival may be right


def _unbiased(target: Target) -> Target:
    return target._replace(ridge=0 * target.ridge)


def _half(normal: Array) -> Array:
    return inverse_factor(
        add_diagonal(normal, 2 * epsilon(normal) * normal.diagonal() + epsilon(normal) ** 2)
    )


def _moves(steps: Array, terms: Terms) -> Array:
    """Of the columns, from steps `(K, d, R)` of the fit."""
    return jax.vmap(from_real_rows, (0, None))(steps, terms.columns) / terms.kurtoses


def _with_rival(errors: Errors, close: Array) -> Errors:
    """First-order errors cannot see a rival fit, which may be right if it is `close`."""
    return errors._replace(variances=jnp.maximum(errors.variances, _RIVAL * close))


def _split_variance(terms: Terms, moves: Array, shares: Array) -> PerSource:
    """The relative variance of what tells each term from the nearest other.

    A spare term shares a source with another. That changes the cumulant only at second order, by
    `k_r k_s / (k_r + k_s)` times the squared sine between them. The block that raises it most is left out:
    a loud passage is no sign that it is absent.
    """
    columns, sizes = terms.columns, jnp.abs(terms.kurtoses)
    closeness = off_diagonal(squared(columns.conj().T @ columns))
    nearest = jax.nn.one_hot(closeness.argmax(0), len(sizes), dtype=sizes.dtype, axis=0)
    others, weight = columns @ nearest, sizes / nonzero(sizes + sizes @ nearest)
    cosines, growth = (columns.conj() * others).sum(0), (columns.conj() * moves).sum(1).real
    turned = (moves.conj() * others + columns.conj() * (moves @ nearest)).sum(1)
    closing = (cosines.conj() * turned).real - squared(cosines) * (growth + growth @ nearest)
    changes = 4 * ((1 - weight) * growth + weight * (growth @ nearest)) - 2 * closing / (1 - squared(cosines))
    return variance(jnp.where(changes < changes.max(0), changes, 0) ** 2, shares)


def _pulls(terms: Terms, goal: Goal, blocks: Blocks) -> tuple[Float[Array, "K d R"], Float[Array, " K"]]:
    """What the residual, and then each block's change of the target, pulls on the fit, and their squared
    sizes. The changes stay in the blocks' own axes, and the maps come to them."""
    (cumulant, weight, _), columns, changes = goal.target, terms.columns, blocks.moves()[1] / goal.size
    b, lifted = model.features(columns, goal.target), hermitian.lift(blocks.axes)
    residual, lifted = cumulant - (b * terms.kurtoses) @ b.T, lifted if weight is None else weight @ lifted
    own, back = (residual @ b, lifted) if weight is None else (weight @ (residual @ b), weight @ lifted)
    images = jnp.concatenate([own[None], back @ (changes @ (lifted.T @ b))])
    pulls = 2 * jnp.einsum("dnr,knr->kdr", hermitian.outer_slopes(columns), images)
    seen = changes @ (lifted.T @ lifted)
    return pulls, jnp.concatenate([squared(residual).sum()[None], (seen * seen.mT).sum((1, 2))])


def sampled_errors(
    terms: Terms, goal: Goal, statistics: Statistics, margin: Scalar | float, freedom: Scalar
) -> Errors:
    """The normal matrix turns each block's cumulant into a step.

    The step from `terms` to the best fit adds to the error. Where the fit misses by more than the blocks
    predict, the model is wrong, and the errors grow in proportion.
    """
    target, blocks = _unbiased(goal.target), statistics.blocks
    assert blocks is not None
    pulls, sizes = _pulls(terms, goal, blocks)
    normal = model.linearize(terms, None, target)[1]
    if callable(normal):
        steps = jax.vmap(lambda pull: krylov(normal, pull, 1e-2, 30).x)(pulls)
        doubt: Array | float = 1.0
    else:
        half = _half(normal)
        steps = (pulls.reshape(len(pulls), -1) @ half.T @ half).reshape(pulls.shape)
        doubt = ((4 * (half.reshape(-1, *pulls.shape[1:]) * real_rows(terms.columns)).sum(1)) ** 2).sum(0)

    left = jnp.maximum(sizes - (steps * pulls).sum((1, 2)), 0)
    predicted = variance(left[1:] + 1e-3 * sizes[1:], blocks.shares)
    usual = predicted * (1 + jnp.sqrt(2 / freedom))  # one deviation of chance is no sign of a wrong model
    misfit = jnp.maximum(left[0] / (usual + epsilon(left) ** 2), 1)
    moves = _moves(steps, terms)
    turned = turns(moves, terms.columns, statistics.to_sensors())
    growth = 4 * (steps[1:] * real_rows(terms.columns)).sum(1)
    # A block that holds much of a kurtosis has drawn the column to itself. Without it, the rest would turn
    # the column further, by the inverse of the share that they hold.
    left_out = turned[1:] / jnp.maximum(1 - growth / terms.kurtoses, LEAST_REST) ** 2
    errors = Errors(turned[0] + misfit * variance(left_out, blocks.shares), misfit)
    errors = errors.only(recurs(terms.kurtoses, growth))
    close = margin < _CLOSE**2 * misfit * predicted / freedom
    if terms.columns.shape[1] > len(terms.columns):  # the rival may also have one term for two of these
        return _with_rival(
            errors, close | ~(_CLOSE**2 * _split_variance(terms, moves[1:], blocks.shares) < 1)
        )
    # With no more terms than axes, a true source's kurtosis is as well determined as its column.
    return _with_rival(errors.only(terms.kurtoses**2 > SIGNIFICANT**2 * doubt * predicted / freedom), close)


def given_errors(
    terms: Terms, target: Target, statistics: Statistics, margin: Scalar | float, noise: Scalar
) -> Errors:
    """For a cumulant with no samples, whose entries each have this variance of `noise`."""
    columns, (size, n_sources) = terms.columns, real_rows(terms.columns).shape
    if model.is_dense(columns):
        normal = model.linearize(terms, None, _unbiased(target))[1]
        assert isinstance(normal, jax.Array)
        moves = _moves(_half(normal).reshape(-1, size, n_sources), terms)
        sensitivity = turns(moves, columns, statistics.to_sensors()).sum(0)
    else:
        overlap = columns.conj().T @ columns  # the part of the normal matrix that treats all sensors alike
        gains = squared(inverse_factor(add_diagonal(overlap * squared(overlap), 8 * epsilon(columns)))).sum(0)
        sensitivity = size / 4 * gains / terms.kurtoses**2
    return _with_rival(Errors(noise * sensitivity, jnp.ones_like(noise)), margin < _CLOSE**2 * noise)
