"""Maximum likelihood for the mixing matrix, the law of each source and the noise, all at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxica._src.precision import epsilon
from jaxica._src.refine.ascent import Point, ascend
from jaxica._src.refine.posterior import SourceModel, chunks, log_density, real_matrix, real_model, real_rows
from jaxica._src.solvers.implicit import implicit_root

# Weights, means and deviations that a source of unit variance starts from.
FLAT = [0.25] * 4, [-1.27, -0.42, 0.42, 1.27], [0.3] * 4
PEAKED = [0.35, 0.35, 0.25, 0.05], [0.0] * 4, [0.3, 0.7, 1.3, 2.4]
PA, PL, PW, PM, PD = 1.0, 1.0, 0.5, 0.2, 0.2
SHRINK = 1.0
N0 = 0.05
LIMIT = 35
TOL = 0.05
RADIUS = 0.5


def _deconvolve(gain: Array, seen: Array) -> Array:
    """Each source's own cumulant, from those `seen` along the columns, into which it leaks by `gain`."""
    return jnp.linalg.solve(gain + 1e-3 * jnp.eye(len(gain), dtype=gain.dtype), seen)


def first_model(z: Array, used: Array, live: Array, mixing: Array) -> SourceModel:
    """A rough model from the second and fourth cumulants along the columns."""
    count = jnp.maximum(used.sum(), 1).astype(z.real.dtype)

    def mean(x: Array) -> Array:
        return x.sum(-1) / count

    phase = jnp.ones(mixing.shape[1], z.dtype)
    if jnp.iscomplexobj(z):
        # Independent parts give Cum(s, s, s, s) = phase^4 Cum(s, s*, s*, s).
        y, gram = mixing.conj().T @ z, mixing.conj().T @ mixing
        power, pseudo = (y * y.conj()).real, mean(y**2)
        kurtosis = mean(power**2) - 2 * mean(power) ** 2 - (pseudo * pseudo.conj()).real
        turn = _deconvolve(gram**4, mean(y**4) - 3 * pseudo**2) * _deconvolve(
            (gram * gram.conj()).real ** 2, kurtosis
        )
        phase = jnp.exp(0.25j * jnp.angle(jnp.where(turn == 0, 1, turn)))
    a = real_matrix(mixing * phase)
    y, gram = a.T @ real_rows(z), a.T @ a
    power = _deconvolve(gram**2, mean(y**2))
    kurtosis = _deconvolve(gram**4, mean(y**4) - 3 * mean(y**2) ** 2)
    power, kurtosis = (x.reshape(-1, len(phase)).T[..., None] for x in (power, kurtosis))
    shapes = jnp.array([FLAT, PEAKED], power.dtype)[:, :, None, None]
    weights, means, deviations = jnp.where(kurtosis < 0, shapes[0], shapes[1])
    # A flat law's kurtosis, from -2 to -1, tells its power whatever the noise.
    least = jnp.sqrt(jnp.maximum(-kurtosis / 2, 1e-4))
    scale = jnp.sqrt(jnp.maximum(0.9 * power, least))
    noise = jnp.diag(live * (N0 * len(z) / len(a)) ** 0.5).astype(z.dtype)
    return SourceModel(phase, jnp.log(weights), scale * means, scale * deviations, noise)


class Problem(NamedTuple):
    z: Array
    used: Array
    live: Array
    mixing: Array
    model: SourceModel


def _origin(problem):
    m = problem.model
    return ravel_pytree(
        jax.tree.map(
            jnp.zeros_like, (real_rows(problem.mixing), m.noise.real, m.logits, m.means, m.deviations)
        )
    )


def _unpack(x: Array, problem: Problem) -> tuple[Array, SourceModel]:
    _, _, live, mixing, model = problem
    turn, noise, logits, means, deviations = _origin(problem)[1](x)
    if jnp.iscomplexobj(mixing):
        turn, noise = lax.complex(*jnp.split(turn, 2)), noise * (1 + 1j)
    a = mixing * model.phase
    a += PA * live[:, None] * (turn - a * jnp.sum(a.conj() * turn, 0).real)
    scale = jnp.sqrt(_power(model).mean(1))[:, None, None]
    return a, SourceModel(
        jnp.ones_like(model.phase),
        model.logits + PW * logits,
        model.means + PM * scale * means,
        model.deviations + PD * scale * deviations,
        model.noise + PL * (noise + noise.conj().T) / 2 * (live[:, None] & live),
    )


def _power(model):
    return jnp.sum(jax.nn.softmax(model.logits) * (model.means**2 + model.deviations**2), -1) + 1e-6


def _penalty(x, problem):
    noise = real_matrix(_unpack(x, problem)[1].noise)
    turn, _, *shape = _origin(problem)[1](x)
    over = problem.mixing.shape[1] > problem.live.sum()
    return (
        over * (problem.used.sum() / TA) ** 2 * jnp.sum(turn**2) / 2
        + x @ x / 2
        + RHO * problem.used.sum() * sum(jnp.sum(s**2) for s in shape) / 2
        + (SHRINK * jnp.sqrt(problem.used.sum().astype(x.dtype))) * jnp.sum(noise**2)
    )


def _evaluate(x: Array, problem: Problem) -> Point:
    def flat(x):
        return ravel_pytree(real_model(*_unpack(x, problem)))[0]

    model = real_model(*_unpack(x, problem))
    chain = jax.jacfwd(flat)(x)

    @jax.checkpoint
    def add(totals, chunk):
        z, used = chunk
        value, scores = log_density(model, z)
        rows, at = jnp.zeros((len(chain), len(used)), x.dtype), 0
        for s in scores:
            s = s.reshape(-1, len(used)) * used
            rows, at = lax.dynamic_update_slice(rows, s, (at, 0)), at + len(s)
        scores = rows
        return jax.tree.map(jnp.add, totals, (jnp.sum(value * used), scores.sum(1), scores @ scores.T)), None

    zeros = tuple(jnp.zeros((len(chain),) * n, x.dtype) for n in range(3))
    value, gradient, outer = lax.scan(add, zeros, (chunks(real_rows(problem.z)), chunks(problem.used)))[0]
    slopes = ravel_pytree(model)[1](gradient)
    values, vectors = jnp.linalg.eigh(slopes.covariance)
    deficit = (vectors * jnp.maximum(-values, 0)) @ vectors.T
    power = _power(problem.model).T.ravel()

    def extra(x):
        a, m = _unpack(x, problem)
        r = real_model(a, m)
        spread = r.covariance + (r.mixing * power) @ r.mixing.T
        return (
            jnp.sum(deficit * spread)
            + jnp.sum(jnp.maximum(-slopes.variances, 0) * (r.means**2 + r.variances))
            + _penalty(x, problem)
            + jnp.sum(jnp.abs(slopes.log_weights) * m.logits.T.reshape(4, -1) ** 2) / 2
        )

    penalty, pull = jax.value_and_grad(_penalty)(x, problem)
    curvature = chain.T @ outer @ chain + jax.hessian(extra)(x)
    curvature += 30 * epsilon(x) * jnp.diag(jnp.diag(outer) @ chain**2 + jnp.diag(curvature))
    return Point(x, value - penalty, gradient @ chain - pull, curvature)


def _unit(a, model):
    norm = jnp.sqrt(jnp.maximum(jnp.sum((a * a.conj()).real, 0), 1e-12))
    s = norm[:, None, None]
    return a / norm, model._replace(means=model.means * s, deviations=model.deviations * s)


def _fit(z, used, live, mixing):
    problem = Problem(z, used, live, mixing, first_model(z, used, live, mixing))
    fixed = lax.stop_gradient(problem)
    x = _origin(problem)[0]
    count = used.sum().astype(x.dtype)
    point, left, passes = ascend(lambda x: _evaluate(x, fixed), x, RADIUS * jnp.sqrt(count), TOL, LIMIT)
    x = implicit_root(lambda x, p: _evaluate(x, p).gradient, point.x, problem)
    return *_unit(*_unpack(x, problem)), point, left, passes


def fit_likelihood(z: Array, used: Array, live: Array, mixing: Array) -> tuple[Array, SourceModel, Array]:
    a, model, point, left, _ = _fit(z, used, live, mixing)
    improved = jnp.isfinite(left)
    return jnp.where(improved, a, mixing), model, improved


def column_scores(z: Array, used: Array, mixing: Array, model: SourceModel, n_blocks: int) -> Array:
    problem = Problem(z, used, jnp.any(mixing != 0, 1), mixing, model)
    x = _origin(problem)[0]
    block = jnp.arange(len(used)) * n_blocks // len(used)
    scores = lax.map(
        lambda b: _evaluate(x, problem._replace(used=used & (block == b))).gradient, jnp.arange(n_blocks)
    )
    steps = jnp.linalg.solve(_evaluate(x, problem).curvature, (scores - scores.mean(0)).T).T
    moves = jax.vmap(lambda x: _unpack(x, problem)[0] * model.phase.conj() - mixing)(steps)
    return moves - mixing * jnp.sum(mixing.conj() * moves, 1, keepdims=True)


RHO = 0.003
TA = 150.0
