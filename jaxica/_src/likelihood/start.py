"""A start for the noise-free likelihood, from contrasts that are too smooth to have its false maxima."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool

from jaxica._src.execution.loops import iterate
from jaxica._src.execution.reductions import row_sums
from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.likelihood.contrast import contrasts, flat_among
from jaxica._src.likelihood.infomax import White
from jaxica._src.numerics.linalg import (
    add_diagonal,
    inner,
    nonzero,
    norm,
    off_diagonal,
    squared,
    transformed,
)
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.types import Basis, Count, Flag, Mask, Samples, Scalar, Square

type _State = tuple[Basis, Count, Flag]  # the rows, the steps so far, and whether to go on

_ROUGH_STEPS, _ROUGH_TURN = 30, 0.1  # the start is good enough once no row turns by more radians
_NUDGE, _FINE_TURN = 0.3, 0.01  # radians: off a saddle, and less than the next step from there
_INERTIA = 0.3  # of the pull across a row, once the first steps have not sufficed
_BLEND = 36  # three standard errors of a cross-kurtosis, squared, times the samples


def _orthogonal(w: Basis) -> Basis:
    values, vectors = spectrum(w @ w.conj().T)
    return (vectors * lax.rsqrt(jnp.maximum(values, 1e-6 * values[-1] + 1e-30))) @ vectors.conj().T @ w


def _turn(w: Basis, new: Basis) -> Scalar:
    """The squared sine for the row that turns most."""
    return 1 - squared((new * w.conj()).sum(1)).min()


def _by_cubes(white: White, pseudo: Square, w: Basis) -> Basis:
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

    def step(state: _State, data: tuple[White, Square]) -> _State:
        (w, steps, _), (white, pseudo) = state, data
        pull, slope, mirrored = sum_over_samples(sums, w, white.z, None, cached_length(len(w)))
        pull = (pull - slope[:, None] * w - mirrored[:, None] * (w @ pseudo).conj()) / white.n_samples
        along = (pull * w.conj()).sum(1, keepdims=True).real
        # A row that has found nothing yet is pulled by noise. Keeping some of it lets weak signs add up.
        inertia = _INERTIA * (steps >= _ROUGH_STEPS // 4) * norm(pull - along * w, 1)[:, None]
        new = _orthogonal(
            jnp.where(along < 0, -pull, pull) + (inertia + 0.01 * jnp.abs(along).max()) * w
        )  # no row may vanish
        moving = _turn(w, new) > _ROUGH_TURN**2
        return new, steps + 1, lax.cond(moving, lambda *_: jnp.array(True), at_a_saddle, new, *data)

    state = _orthogonal(w), jnp.array(0), jnp.array(True)
    return iterate(lambda s: (s[1] < _ROUGH_STEPS + len(w) // 4) & s[2], step, state, (white, pseudo))[0]


def _by_cumulants(white: White, pseudo: Square, w: Basis) -> Basis:
    """A power iteration among the rows of flat kurtosis, such as that of pulses which are on a fifth of the
    time. `E|s|^3` can be largest for a blend of those, which for cumulants is a saddle."""

    def step(state: _State, data: tuple[White, Bool[Array, " R"]]) -> _State:
        (w, steps, _), (white, flat) = state, data
        pull = (jax.grad(lambda w: contrasts(w, white).sum())(w) @ w.T).conj()
        pull = jnp.where(steps == 0, nudge, pull) * (flat[:, None] & flat)
        new = _orthogonal(add_diagonal(pull / nonzero(jnp.abs(pull).max()), jnp.where(flat, 0.01, 1))) @ w
        return new, steps + 1, _turn(w, new) > (steps > 0) * _FINE_TURN**2

    signs = np.triu(np.random.default_rng(0).choice([-1, 1], w.shape), 1)
    nudge = (np.eye(len(w)) + _NUDGE * (signs - signs.T) / len(w) ** 0.5).astype(w.dtype)
    fourth = row_sums(list, [squared(transformed(w, white.z)) ** 2])[:, 0] / white.n_samples
    flat = flat_among(fourth - 2 - squared((w @ pseudo * w).sum(1)))
    state = w, jnp.array(0), flat.sum() > 1
    return iterate(lambda s: (s[1] < _ROUGH_STEPS) & s[2], step, state, (white, flat))[0]


def rough_unmixing(white: White, pseudo: Square, w: Basis) -> Basis:
    return _by_cumulants(white, pseudo, _by_cubes(white, pseudo, w))
