"""The noise-free likelihood, for as many sources as axes: `E[psi_i(s_i) s_j*] = 0` for each pair.

A step is relative, `W <- (I - E) W`, and costs `R^2 T`. Where the sources are independent, the Hessian
couples only `E_ij` with `E_ji`, so Newton's step is found a pair at a time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.likelihood.scores import Scores, Sources, learn, score
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    inner,
    off_diagonal,
    real_rows,
    squared,
    transformed,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import Geometry, Point, ascend, solve_near
from jaxica._src.solvers.implicit import implicit_root
from jaxica._src.types import Basis, Flag, Mask, Operator, Samples, Scalar

_SINGLE, _DOUBLE = 0.02, 1e-20  # the squared step that is left, in standard errors, for each unknown
_PASSES = 200
_LEAST = 0.02  # curvature that a step assumes, where two Gaussian sources have none
_RADIUS = 0.5  # of a step, in widths of a source's sharpest feature


class White(NamedTuple):
    """Whitened samples, which are zero where they are not in use."""

    z: Samples
    n_samples: Scalar


class Pairs(NamedTuple):
    """The Hessian takes E to `plain * E + mirrored * conj(E) + E^H`."""

    plain: Float[Array, "R R"]
    mirrored: Basis

    def solve(self, g: Basis) -> Basis:
        """For each pair, eliminate `conj(E_ji)` and invert `x -> a x + b x*`."""
        h, k = self.plain.T, self.mirrored.conj().T
        a, b = h * self.plain + k * self.mirrored.conj() - 1, h * self.mirrored + k * self.plain
        right = h * g + k * g.conj() - g.conj().mT
        return off_diagonal((a.conj() * right - b * right.conj()) / (squared(a) - squared(b)))

    def definite(self, least: float) -> "Pairs":
        """Raised until no pair has a curvature under `least`."""
        weakest = self.plain - jnp.abs(self.mirrored)
        lowest = (weakest + weakest.T) / 2 - jnp.sqrt((weakest - weakest.T) ** 2 / 4 + 1)
        return self._replace(plain=self.plain + jnp.maximum(least - lowest, 0))


class Sums(NamedTuple):
    """Over samples, for sources i and j."""

    gradient: Basis  # psi_i s_j*
    plain: Float[Array, "R R"]  # psi_i' |s_j|^2
    mirrored: Inexact[Array, " R"]  # what varies of the derivative of psi_i in s_i*

    def pairs(self, scores: Scores) -> Pairs:
        """From means. The diagonal, which the Hessian leaves free, holds each source's information."""
        mirrored = (
            self.mirrored[:, None] + jnp.iscomplexobj(self.gradient) * scores.weights[-1] * scores.pseudo
        )
        return Pairs(
            add_diagonal(off_diagonal(self.plain), scores.information), mirrored * scores.pseudo.conj().T
        )


def pair_sums(scores: Scores, s: Sources, used: Mask) -> Sums:
    s = s if used is None else s * used
    psi, slope, mirrored = score(scores, s)
    return Sums(inner(psi, s), slope @ squared(s).T, mirrored.sum(1) if jnp.iscomplexobj(s) else 0 * s[:, 0])


def _unit_rows(w: Basis) -> Basis:
    return unit_columns(w.T).T


def _means(w: Basis, white: White) -> tuple[Sums, Scores]:
    s = transformed(w, white.z)
    scores = learn(s, white.n_samples)
    sums = sum_over_samples(pair_sums, scores, s, None, cached_length(len(s)))
    return Sums(*(x / white.n_samples for x in sums)), scores


def _matrix(step: Array, w: Basis) -> Basis:
    return from_real_rows(step.reshape(-1, len(w)), w)


def _move(w: Basis, step: Array) -> Basis:
    return _unit_rows(w - _matrix(step, w) @ w)


def _gradient(sums: Sums) -> Array:
    return real_rows(off_diagonal(sums.gradient)).ravel()


def _newton(curvature: tuple[Pairs, Scalar], gradient: Array) -> Array:
    pairs, count = curvature
    return real_rows(pairs.solve(_matrix(gradient, pairs.mirrored))).ravel() / count


def _length(curvature: tuple[Pairs, Scalar], step: Array) -> Scalar:
    """By the source that moves most, in widths of its sharpest feature."""
    pairs, count = curvature
    rows = pairs.plain.diagonal() * squared(_matrix(step, pairs.mirrored)).sum(1)
    return jnp.sqrt(count * len(rows) * rows.max())


def _evaluate(w: Basis, white: White) -> Point:
    sums, scores = _means(w, white)
    pairs = sums.pairs(scores)
    # Until a pair is apart, a sharp score misses its samples and the measured curvature is too low.
    safe = pairs._replace(plain=jnp.maximum(pairs.plain, scores.information[:, None] / 4)).definite(_LEAST)
    return Point(w, white.n_samples * _gradient(sums), (safe, white.n_samples), (scores, pairs))


def _stationary(step: Array, parameters: tuple[Basis, White, Pairs]) -> Array:
    w, white, _ = parameters
    idle = step - real_rows(off_diagonal(_matrix(step, w))).ravel()
    return _gradient(_means(_move(w, step), white)[0]) - idle


def _solve(jacobian: Operator, b: Array, parameters: tuple[Basis, White, Pairs]) -> Array:
    w, _, pairs = parameters

    def nearly(g: Array) -> Array:
        return real_rows(pairs.solve(_matrix(g, w)) + jnp.diag(_matrix(g, w).diagonal())).ravel()

    return solve_near(jacobian, b, nearly)


class Fitted(NamedTuple):
    unmixing: Basis
    """With unit rows."""
    scores: Scores
    pairs: Pairs
    converged: Flag


def fit_infomax(white: White, start: Basis) -> Fitted:
    fixed, geometry = lax.stop_gradient(white), Geometry(_move, _newton, _length)
    tolerance = real_rows(start).size * (_SINGLE if epsilon(start) > 1e-10 else _DOUBLE)
    radius = _RADIUS * jnp.sqrt(fixed.n_samples * len(start))
    point, last_step, converged = ascend(_evaluate, geometry, start, fixed, radius, tolerance, _PASSES)
    w = _move(point.x, jnp.where(converged, last_step, 0))
    step = implicit_root(_stationary, jnp.zeros_like(last_step), (w, white, point.curvature[0]), _solve)
    return Fitted(_move(w, step), point.note[0], point.note[1], converged)
