"""The noise-free likelihood, for as many sources as axes: `E[psi_i(s_i) s_j*] = 0` for each pair.

A step is relative, `W <- (I - E) W`, and costs `R^2 T`. Where the sources are independent, the Hessian
couples only `E_ij` with `E_ji`, so Newton's step is found a pair at a time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.loops import iterate
from jaxica._src.execution.reductions import row_sums
from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.likelihood.scores import Scores, Sources, learn, score
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    inner,
    nonzero,
    norm,
    off_diagonal,
    real_rows,
    squared,
    transformed,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import Geometry, Point, ascend, solve_near
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.implicit import implicit_root
from jaxica._src.types import Basis, Count, Flag, Mask, Operator, Samples, Scalar, Square

_ROUGH_STEPS, _ROUGH_TURN = 30, 0.1  # the start is good enough once no row turns by more radians
_INERTIA = 0.3  # of the pull across a row, once the first steps have not sufficed
_BLEND = 36  # three standard errors of a cross-kurtosis, squared, times the samples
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


def _orthogonal(w: Basis) -> Basis:
    values, vectors = spectrum(w @ w.conj().T)
    return (vectors * lax.rsqrt(jnp.maximum(values, 1e-6 * values[-1] + 1e-30))) @ vectors.conj().T @ w


def rough_unmixing(white: White, pseudo: Square, w: Basis) -> Basis:
    """FastICA's iteration from `w`, for the contrast `E|s|^3`. It needs no good start: unlike a bounded
    score, this one leaves a saddle quickly even if the sources are very sparse."""
    complex = jnp.iscomplexobj(w)

    def sums(w: Basis, z: Samples, used: Mask) -> tuple[Array, ...]:
        s = transformed(w, z if used is None else z * used)
        size = jnp.sqrt(squared(s)) if complex else jnp.abs(s)
        mirrored = (s * s / nonzero(size)).sum(1) / 2 if complex else 0 * w[0]
        slope = (1.5 if complex else 2) * row_sums(list, [size])[:, 0]
        return inner(s * size, z), slope, mirrored

    def at_a_saddle(w: Basis, white: White, pseudo: Square) -> Flag:
        """Two equal blends of two sources share their kurtosis, where two separate sources share none."""
        powers, related = squared(transformed(w, white.z)), squared(w @ pseudo @ w.T)
        shared = add_diagonal(powers @ powers.T / white.n_samples - 1 - related, -1)
        blended = 2 * shared * shared.diagonal() > shared.diagonal() ** 2
        return off_diagonal(blended & blended.T & (shared**2 * white.n_samples > _BLEND)).any()

    def step(state: tuple[Basis, Count, Flag], data: tuple[White, Square]) -> tuple[Basis, Count, Flag]:
        (w, steps, _), (white, pseudo) = state, data
        pull, slope, mirrored = sum_over_samples(sums, w, white.z, None, cached_length(len(w)))
        pull = (pull - slope[:, None] * w - mirrored[:, None] * (w @ pseudo).conj()) / white.n_samples
        along = (pull * w.conj()).sum(1, keepdims=True).real
        # A row that has found nothing yet is pulled by noise. Keeping some of it lets weak signs add up.
        inertia = _INERTIA * (steps >= _ROUGH_STEPS // 4) * norm(pull - along * w, 1)[:, None]
        new = _orthogonal(
            jnp.where(along < 0, -pull, pull) + (inertia + 0.01 * jnp.abs(along).max()) * w
        )  # no row may vanish
        moving = 1 - squared((new * w.conj()).sum(1)).min() > _ROUGH_TURN**2
        return new, steps + 1, lax.cond(moving, lambda *_: jnp.array(True), at_a_saddle, new, *data)

    state = _orthogonal(w), jnp.array(0), jnp.array(True)
    return iterate(lambda s: (s[1] < _ROUGH_STEPS + len(w) // 4) & s[2], step, state, (white, pseudo))[0]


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
