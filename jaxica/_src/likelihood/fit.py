"""Maximum likelihood for the mixing matrix, the law of each source and the noise, all at once."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.samples import N_BLOCKS, split
from jaxica._src.likelihood.model import SourceModel
from jaxica._src.likelihood.objective import Problem, evaluate, gradient
from jaxica._src.likelihood.propagation import CHUNK
from jaxica._src.likelihood.source_laws import first_model
from jaxica._src.numerics.linalg import add_diagonal, nonzero, orthonormal, real_rows, safe_sqrt
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import Geometry, Point, ascend, solve_near
from jaxica._src.solvers.implicit import implicit_root
from jaxica._src.types import Columns, Flag, PerSource, Samples

# Tolerances for the decrement, in squared standard errors for each unknown, and the most passes to meet them.
_SETTLED = 0.01, 45
_EXACT = 1e-21, 105  # for derivatives in float64
_DEPTH = 2  # rounds of Jacobian products behind the errors
_SUBSET = 2 * CHUNK  # samples behind those products, which are means and need only a digit
_GEOMETRY = Geometry(
    jnp.add, solve=lambda c, g: (c[1] @ g) @ c[1], length=lambda c, step: safe_sqrt(step @ c[0] @ step)
)


def _climb(problem: Problem) -> tuple[Point, Flag]:
    """Float64 goes on from where float32 would stop, and returns there if it finds no exact zero."""
    origin, radius = problem.origin()[0], jnp.sqrt(problem.n_samples())

    def stage(x: Array, stop: Any) -> tuple[Array, tuple[Point, Flag]]:
        point, _, converged = ascend(evaluate, _GEOMETRY, x, problem, radius, stop[0] * x.size, stop[1])
        return point.x, (point, converged)

    stops = [_SETTLED] if epsilon(origin) > 1e-10 else [_SETTLED, _EXACT]
    points, converged = lax.scan(stage, origin, jnp.array(stops, origin.dtype))[1]
    return jax.tree.map(lambda x: jnp.where(converged[-1], x[-1], x[0]), points), converged.any()


def _credible(point: Point, problem: Problem) -> Array:
    """Whether the fit beats its start. EP's own likelihood cannot tell: it is highest where EP fails."""
    model, circular = problem.real(point.x), problem.circular()
    covariance = (model.columns.T * model.power(circular)) @ model.columns + model.covariance
    rows = real_rows(problem.z)
    seen = rows @ rows.T / problem.n_samples()
    explains = jnp.linalg.norm(covariance - seen) < 0.5 * jnp.linalg.norm(seen)
    # Nearly Gaussian samples hold little that their cumulant does not, and EP's bias would outweigh it.
    # Heavy tails raise the information without resolving the sources, so they must clear a higher bar.
    tails = jnp.maximum(1 / jnp.maximum(model.flatness(circular), 0.05) - 3, 0).mean()
    bar = jnp.interp(tails, jnp.array([0, 1, 3, 17]), jnp.array([1.4, 1.6, 1.6, 8.6])).astype(tails.dtype)
    sharp = point.note.information.mean() > jnp.where(problem.overcomplete(), bar, 1.05)
    return explains & sharp


def _block_moves(point: Point, problem: Problem) -> Inexact[Array, "K J R"]:
    """The first-order influence of each contiguous block on the unit columns."""
    gradients, half, count = point.note.blocks, point.curvature[1], problem.n_samples()
    shares = split(problem.used, N_BLOCKS).sum(1) / count
    gradients = (gradients - jnp.outer(shares, gradients.sum(0))) @ half.T
    size = min(len(problem.used), _SUBSET)
    subset = jnp.searchsorted(jnp.cumsum(problem.used), (jnp.arange(size) + 0.5) * (count / size))

    # The outer products of EP's scores overstate the curvature severalfold in the directions that matter. The
    # true Jacobian is taken on the span of the gradients and of their images, by steps of a standard error.
    def images(rows: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        rows = orthonormal(rows.T).T
        steps = jnp.pad(rows, [(1, 0), (0, 0)]) @ half
        ends = lax.map(partial(gradient, problem=problem, subset=subset), point.x + steps)
        moved = (ends[1:] - ends[0]) @ half.T
        return moved, (rows, moved)

    span, image = (x.reshape(-1, len(half)) for x in lax.scan(images, gradients[1:], length=_DEPTH)[1])
    weights = solve_definite(add_diagonal(image @ image.T, 1e-5), image @ gradients.T)
    return jax.vmap(problem.turn)(-weights.T @ span @ half)


def _kept_power(x: Array, problem: Problem) -> PerSource:
    """The share of its first power that each source has. An emptied one says nothing of its column."""
    models = problem.real(0 * x), problem.real(x)
    first, last = (m.power(problem.circular()) * (m.columns**2).sum(1) for m in models)
    first, last = (power.reshape(-1, problem.mixing.shape[1]).sum(0) for power in (first, last))
    return jnp.minimum(last / nonzero(first), 1)


class Refined(NamedTuple):
    columns: Columns
    """Unit columns in the order of the start, or the start itself if they have not `improved` on it."""
    model: SourceModel
    improved: Flag
    information: PerSource
    """How many times more sharply a sample fixes each source than it would a Gaussian one, in variance."""
    moves: Inexact[Array, "K J R"]


def fit_likelihood(z: Samples, used: Array, live: Array, mixing: Columns) -> Refined:
    """Refine the unit columns `mixing` on whitened samples, zero outside the `used` ones and `live` rows."""
    count = jnp.maximum(used.sum(), 1).astype(z.real.dtype)
    problem = Problem(z, used, live, mixing, first_model(z, count, live, mixing))
    # With more sources than sensors EP has a bias, which more samples do not shrink as they do the start's
    # error. So the start weighs ever more, and only a likelihood that is much sharper overrules it.
    problem = problem._replace(trust=problem.overcomplete() * (count / 160) ** 2)
    fixed = lax.stop_gradient(problem)
    point, converged = _climb(fixed)
    improved = converged & _credible(point, fixed)
    x = implicit_root(
        lambda x, parameters: gradient(x, parameters[0]),
        point.x,
        (problem, point.curvature),
        lambda jacobian, b, parameters: solve_near(jacobian, b, partial(_GEOMETRY.solve, parameters[1])),
    )
    columns, model = problem.at(jnp.where(improved, x, 0))
    norm = jnp.sqrt(jnp.maximum(jnp.sum(real_rows(columns) ** 2, 0), 1e-12))
    gain = norm[:, None, None]
    assert model.centre is not None
    model = model._replace(
        means=gain * model.means, deviations=gain * model.deviations, centre=norm * model.centre
    )
    columns = jnp.where(improved, columns / norm, mixing)
    information = point.note.information * _kept_power(point.x, fixed)
    return Refined(columns, model, improved, information, _block_moves(point, fixed))
