"""Maximum likelihood for the mixing matrix, the law of each source and the noise, all at once.

The unknown `x` is the offset from a first guess. A weak Gaussian prior on it settles what the likelihood
leaves open: spare components, the phase of a circular source, and whether a source's Gaussian part is noise.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Inexact

from jaxica._src.execution.definite import inverse_factor, solve_definite
from jaxica._src.execution.samples import N_BLOCKS, split, sum_over_samples
from jaxica._src.likelihood.posterior import CHUNK, RealModel, SourceModel, real_model, scores
from jaxica._src.likelihood.source_laws import first_model
from jaxica._src.numerics.linalg import add_diagonal, from_real_rows, orthonormal, real_rows, safe_sqrt
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import Geometry, Point, ascend, solve_near
from jaxica._src.solvers.implicit import implicit_root
from jaxica._src.types import Columns, Flag, Mask, Samples

# The decrement is in squared standard errors. Only derivatives need more than the first of these tolerances.
SINGLE = 0.3, 45  # tolerance and most passes over the samples in float32
DOUBLE = 1e-19, 150
_DEPTH = 2  # rounds of Jacobian products behind the errors
_GEOMETRY = Geometry(
    jnp.add, solve=lambda c, g: (c[1] @ g) @ c[1], length=lambda c, step: safe_sqrt(step @ c[0] @ step)
)


class _Problem(NamedTuple):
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

    def origin(self) -> tuple[Array, Callable]:
        parts = real_rows(self.mixing), self.model.noise.real, *self.model[1:4]
        return ravel_pytree(jax.tree.map(jnp.zeros_like, parts))

    def at(self, x: Array) -> tuple[Array, SourceModel]:
        """The columns, not of unit norm, and the model."""
        model, live = self.model, self.live[:, None]
        move, noise, logits, means, deviations = self.origin()[1](x)
        noise *= 1 + 1j if jnp.iscomplexobj(self.z) else 1
        power = real_model(self.mixing, model).power().reshape(-1, len(logits))
        scale = jnp.sqrt(power.mean(0))[:, None, None] / 5
        # A move along a column goes to its source's amplitude instead, which keeps the redundancy linear.
        move = live * from_real_rows(move, self.z)
        along = jnp.sum(self.mixing.conj() * move, 0).real
        amplitude = 1 + along[:, None, None]
        return self.mixing * (1 - along) + move, SourceModel(
            model.phase,
            model.logits + logits / 2,
            amplitude * model.means + scale * means,
            amplitude * model.deviations + scale * deviations,
            model.noise + (live & live.T) * (noise + noise.conj().T) / 2,
        )

    def real(self, x: Array) -> RealModel:
        return real_model(*self.at(x))

    def turn(self, x: Array) -> Array:
        """The change of the columns' directions, to first order."""
        moved = self.at(x)[0]
        return moved - self.mixing * jnp.sum(self.mixing.conj() * moved, 0)


def _prior(x: Array, problem: _Problem) -> Array:
    """Minus the log-prior."""
    count = problem.n_samples()
    trust = problem.trust * jnp.sum(real_rows(problem.turn(x)) ** 2)
    # Noise that stands less than about a standard error above zero is dropped, and with it its unknowns.
    noise = jnp.sqrt(count) * jnp.trace(problem.real(x).covariance)
    return noise + (trust + (1 + count / jnp.where(problem.overcomplete(), 200, 500)) * (x @ x)) / 2


def _sums(model: RealModel, z: Array, used: Array) -> tuple[RealModel, Array]:
    """One pass over the samples: the sum of the scores, and of their outer products."""
    flat, unravel = ravel_pytree(model)

    def term(model: RealModel, z: Samples, used: Mask) -> tuple[Array, Array]:
        assert used is not None
        # Written in place: a concatenation would fuse the scores into one loop that does not vectorize.
        rows, start = jnp.zeros((flat.size, z.shape[1]), flat.dtype), 0
        for score in scores(model, z):
            score = score.reshape(-1, z.shape[1]) * used
            rows, start = lax.dynamic_update_slice(rows, score, (start, 0)), start + len(score)
        return rows.sum(1), rows @ rows.T

    total, outer = sum_over_samples(term, model, real_rows(z), used, CHUNK)
    return unravel(total), outer


def _gradient(x: Array, problem: _Problem) -> Array:
    model, pull_back = jax.vjp(problem.real, x)
    return pull_back(_sums(model, problem.z, problem.used)[0])[0] - jax.grad(_prior)(x, problem)


def _evaluate(x: Array, problem: _Problem) -> Point:
    """The note is the mean Fisher information for a shift along a column: 1 for Gaussian data, else more."""
    model = problem.real(x)
    slopes, outer = _sums(model, problem.z, problem.used)
    # The outer products match the Hessian only where the model's variances match the data's, which they never
    # do for data without noise. The gradient in each variance measures the gap.
    values, vectors = jnp.linalg.eigh(slopes.covariance)
    gap = (vectors * jnp.abs(values)) @ vectors.T

    def rest(x: Array) -> Array:
        moved = problem.real(x)
        total = moved.covariance + (moved.columns.T * model.power()) @ moved.columns
        laws = jnp.abs(slopes.variances) * (moved.means**2 + moved.variances)
        laws += jnp.abs(slopes.log_weights) * (moved.log_weights - model.log_weights) ** 2 / 2
        return jnp.sum(gap * total) + jnp.sum(laws) + _prior(x, problem)

    chain = jax.jacfwd(lambda x: ravel_pytree(problem.real(x))[0])(x)
    rounding = 30 * epsilon(x) * jnp.diag(jnp.diag(outer) @ chain**2)
    curvature = chain.T @ outer @ chain + jax.hessian(rest)(x) + rounding
    flat, unravel = ravel_pytree(slopes)
    means = unravel(jnp.arange(flat.size, dtype=x.dtype)).means.astype(int)
    parts = model.columns.shape[1] // len(problem.z)
    information = outer[means[:, None], means].sum() / (
        parts * jnp.sum(model.columns**2) * problem.n_samples()
    )
    gradient = flat @ chain - jax.grad(_prior)(x, problem)
    return Point(x, gradient, (curvature, inverse_factor(curvature)), information)


def _credible(point: Point, problem: _Problem) -> Array:
    """Whether the fit beats its start. EP's own likelihood cannot tell: it is highest where EP fails."""
    model = problem.real(point.x)
    covariance = (model.columns.T * model.power()) @ model.columns + model.covariance
    rows = real_rows(problem.z)
    seen = rows @ rows.T / problem.n_samples()
    explains = jnp.linalg.norm(covariance - seen) < 0.5 * jnp.linalg.norm(seen)
    # Nearly Gaussian samples hold little that their cumulant does not, and EP's bias would outweigh it.
    # Heavy tails raise the information without resolving the sources, so they must clear a higher bar.
    tails = jnp.maximum(1 / jnp.maximum(model.flatness(), 0.05) - 3, 0).mean()
    bar = jnp.interp(tails, jnp.array([0, 1, 3, 17]), jnp.array([1.4, 1.6, 1.6, 8.6])).astype(tails.dtype)
    sharp = point.note > jnp.where(problem.overcomplete(), bar, 1.05)
    # Discrete sources without noise leave no residual at all, and so no scores.
    return explains & (sharp | ((point.note > 0) & (point.note < 0.3)))


def _block_moves(point: Point, problem: _Problem) -> Inexact[Array, "K J R"]:
    """The first-order influence of each contiguous block on the unit columns."""
    (real, pull_back), half = jax.vjp(problem.real, point.x), point.curvature[1]
    blocks = [split(v, N_BLOCKS) for v in (problem.z, problem.used)]
    gradients = lax.map(lambda block: pull_back(_sums(real, *block)[0])[0], blocks)
    gradients = (gradients - jnp.outer(blocks[1].sum(1) / problem.n_samples(), gradients.sum(0))) @ half.T

    # The outer products of EP's scores overstate the curvature severalfold in the directions that matter. The
    # true Jacobian is taken on the span of the gradients and of their images.
    def images(rows: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        rows = orthonormal(rows.T).T
        moved = jax.vmap(lambda v: jax.jvp(partial(_gradient, problem=problem), (point.x,), (v,))[1])(
            rows @ half
        )
        return moved @ half.T, (rows, moved @ half.T)

    span, image = (x.reshape(-1, len(half)) for x in lax.scan(images, gradients[1:], length=_DEPTH)[1])
    weights = solve_definite(add_diagonal(image @ image.T, 1e-5), image @ gradients.T)
    return jax.vmap(problem.turn)(-weights.T @ span @ half)


class Refined(NamedTuple):
    columns: Columns
    """Unit columns in the order of the start, or the start itself if they have not `improved` on it."""
    model: SourceModel
    improved: Flag
    converged: Flag
    moves: Inexact[Array, "K J R"]


def fit_likelihood(z: Samples, used: Array, live: Array, mixing: Columns) -> Refined:
    """Refine the unit columns `mixing` on whitened samples, zero outside the `used` ones and `live` rows."""
    count = jnp.maximum(used.sum(), 1).astype(z.real.dtype)
    problem = _Problem(z, used, live, mixing, first_model(z, count, live, mixing))
    # With more sources than sensors EP has a bias, which more samples do not shrink as they do the start's
    # error. So the start weighs ever more, and only a likelihood that is much sharper overrules it.
    problem = problem._replace(trust=problem.overcomplete() * (count / 160) ** 2)
    fixed = lax.stop_gradient(problem)
    stop = SINGLE if epsilon(z) > 1e-10 else DOUBLE
    point, _, converged = ascend(
        partial(_evaluate, problem=fixed), _GEOMETRY, fixed.origin()[0], jnp.sqrt(count), *stop
    )
    improved = _credible(point, fixed)
    x = implicit_root(
        lambda x, parameters: _gradient(x, parameters[0]),
        point.x,
        (problem, point.curvature),
        lambda jacobian, b, parameters: solve_near(jacobian, b, partial(_GEOMETRY.solve, parameters[1])),
    )
    columns, model = problem.at(jnp.where(improved, x, 0))
    norm = jnp.sqrt(jnp.maximum(jnp.sum(real_rows(columns) ** 2, 0), 1e-12))
    gain = norm[:, None, None]
    model = model._replace(means=gain * model.means, deviations=gain * model.deviations)
    columns = jnp.where(improved, columns / norm, mixing)
    return Refined(columns, model, improved, converged, _block_moves(point, fixed))
