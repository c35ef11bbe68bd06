"""The likelihood as a function of one real vector: its gradient, and a stand-in for its curvature.

The unknown `x` is the offset from a first guess. A weak Gaussian prior on it settles what the likelihood
leaves open: spare components, the phase of a circular source, and whether a source's Gaussian part is noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.samples import N_BLOCKS, split, sum_over_samples
from jaxica._src.likelihood.model import RealModel, SourceModel, circular_parts, real_model
from jaxica._src.likelihood.propagation import CHUNK, scores
from jaxica._src.numerics.linalg import from_real_rows, in_whole_vectors, nonzero, real_rows
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import Point
from jaxica._src.types import Mask, PerSource, Samples


class Problem(NamedTuple):
    z: Array
    used: Array
    live: Array
    mixing: Array  # this and `model` are what `x = 0` stands for
    model: SourceModel
    trust: Array | float = 0.0  # the prior precision of the directions in `mixing`

    def n_samples(self) -> Array:
        return jnp.maximum(self.used.sum(), 1).astype(self.z.real.dtype)

    def overcomplete(self) -> Array:
        return self.mixing.shape[1] > self.live.sum()

    def circular(self) -> Array | None:
        return circular_parts(self.model)

    def origin(self) -> tuple[Array, Callable]:
        parts = real_rows(self.mixing), self.model.noise.real, *self.model[1:4], real_rows(self.model.phase)
        return ravel_pytree(jax.tree.map(jnp.zeros_like, parts))

    def at(self, x: Array) -> tuple[Array, SourceModel]:
        """The columns, not of unit norm, and the model."""
        model, live = self.model, self.live[:, None]
        assert model.circular is not None
        move, noise, logits, means, deviations, centre = self.origin()[1](x)
        noise *= 1 + 1j if jnp.iscomplexobj(self.z) else 1
        power = real_model(self.mixing, model).power(self.circular()).reshape(-1, len(logits))
        scale = jnp.sqrt(power.mean(0)) / 5
        # A move along a column goes to its source's amplitude instead, which keeps the redundancy linear.
        # Turning the phase of a circular source would change nothing, so that move is dropped.
        move = live * from_real_rows(move, self.z)
        along = jnp.sum(self.mixing.conj() * move, 0)
        amplitude = 1 + along.real[:, None, None]
        return self.mixing * (1 - jnp.where(model.circular, along, along.real)) + move, model._replace(
            logits=model.logits + logits / 2,
            means=amplitude * model.means + scale[:, None, None] * means,
            deviations=amplitude * model.deviations + scale[:, None, None] * deviations,
            noise=model.noise + (live & live.T) * (noise + noise.conj().T) / 2,
            centre=model.circular * scale * from_real_rows(centre, self.z),
        )

    def real(self, x: Array) -> RealModel:
        return real_model(*self.at(x))

    def turn(self, x: Array) -> Array:
        """The change of the columns' directions, to first order."""
        moved = self.at(x)[0]
        return moved - self.mixing * jnp.sum(self.mixing.conj() * moved, 0)


class Note(NamedTuple):
    """What a pass finds beside the gradient."""

    information: PerSource
    """The Fisher information for a shift along each column: 1 for Gaussian data, else more."""
    blocks: Array
    """The gradient of each contiguous block's log-likelihood."""


def _prior(x: Array, problem: Problem) -> Array:
    """Minus the log-prior."""
    count = problem.n_samples()
    trust = problem.trust * jnp.sum(real_rows(problem.turn(x)) ** 2)
    # Noise that stands less than about a standard error above zero is dropped, and with it its unknowns.
    noise = jnp.sqrt(count) * jnp.trace(problem.real(x).covariance)
    return noise + (trust + (1 + count / jnp.where(problem.overcomplete(), 200, 500)) * (x @ x)) / 2


def _sums(model: RealModel, circular: Array | None, z: Array, used: Array) -> tuple[Array, Array]:
    """The sum of the samples' scores in the flattened model, and of their outer products."""
    size = sum(x.size for x in model)

    def term(laws: tuple[RealModel, Array | None], z: Samples, used: Mask) -> tuple[Array, Array]:
        assert used is not None
        # Written in place: a concatenation would fuse the scores into one loop that does not vectorize.
        rows, start = jnp.zeros((size, z.shape[1]), z.dtype), 0
        for score in scores(*laws, z):
            score = score.reshape(-1, z.shape[1]) * used
            rows, start = lax.dynamic_update_slice(rows, score, (start, 0)), start + len(score)
        return rows.sum(1), rows @ rows.T

    return sum_over_samples(term, (model, circular), real_rows(z), used, CHUNK)


def gradient(x: Array, problem: Problem, subset: Array | None = None) -> Array:
    """Of the log-posterior. The samples with the indices in `subset` may stand in for all."""
    z, used = (v if subset is None else v[..., subset] for v in (problem.z, problem.used))
    model, pull_back = jax.vjp(problem.real, x)
    slopes = _sums(model, problem.circular(), z, used)[0] * (problem.n_samples() / jnp.maximum(used.sum(), 1))
    return pull_back(ravel_pytree(model)[1](slopes))[0] - jax.grad(_prior)(x, problem)


def _information(problem: Problem, model: RealModel, slopes: RealModel, squares: RealModel) -> PerSource:
    # Noise under the floor leaves no residuals, and so no scores. Most of the curvature is then in the gap.
    gap = -2 * slopes.variances.sum(0)
    information = squares.centres + jnp.where(gap > squares.centres, gap, 0)
    information /= nonzero(jnp.sum(model.columns**2, 1)) * problem.n_samples()
    by_part = information.reshape(-1, problem.mixing.shape[1])
    return by_part.mean(0) / len(by_part)


def evaluate(x: Array, problem: Problem) -> Point:
    """One pass over the samples."""
    model, circular, count = problem.real(x), problem.circular(), problem.n_samples()
    flat, unravel = ravel_pytree(model)

    def add(outer: Array, block: list[Array]) -> tuple[Array, Array]:
        total, products = _sums(model, circular, *block)
        return outer + products, total

    blocks = [in_whole_vectors(split(x, N_BLOCKS)) for x in (problem.z, problem.used)]
    outer, totals = lax.scan(add, jnp.zeros(2 * flat.shape, flat.dtype), blocks)
    total = totals.sum(0)
    slopes = unravel(total)
    # The outer products match the Hessian only where the model's variances match the data's, which they never
    # do for data without noise. The gradient in each variance measures the gap.
    values, vectors = jnp.linalg.eigh(slopes.covariance)
    gap = (vectors * jnp.abs(values)) @ vectors.T

    def rest(x: Array) -> Array:
        moved = problem.real(x)
        covariance = moved.covariance + (moved.columns.T * model.power(circular)) @ moved.columns
        laws = jnp.abs(slopes.variances) * (moved.means**2 + moved.variances + moved.centres**2)
        laws += jnp.abs(slopes.log_weights) * (moved.log_weights - model.log_weights) ** 2 / 2
        return jnp.sum(gap * covariance) + jnp.sum(laws) + _prior(x, problem)

    chain = jax.jacfwd(lambda x: ravel_pytree(problem.real(x))[0])(x)
    rounding = 30 * epsilon(x) * jnp.diag(jnp.diag(outer) @ chain**2)
    # Far from the answer all the scores agree, and their mean would pass for curvature and shorten the step.
    spread = outer - jnp.outer(total, total) / count
    curvature = chain.T @ spread @ chain + jax.hessian(rest)(x) + rounding
    note = Note(_information(problem, model, slopes, unravel(jnp.diag(outer))), totals @ chain)
    slope = note.blocks.sum(0) - jax.grad(_prior)(x, problem)
    return Point(x, slope, (curvature, inverse_factor(curvature)), note)
