"""A first guess at each source's law, from the cumulants along the columns."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxica._src.likelihood.model import SourceModel
from jaxica._src.numerics.linalg import real_matrix, real_rows

# By excess kurtosis: the weights, means and deviations of four Gaussians that add up to about unit variance.
_SHAPES = {
    -2.0: ([0.25, 0.25, 0.25, 0.25], [-1.05, -0.9, 0.9, 1.05], [0.25, 0.25, 0.25, 0.25]),
    -1.4: ([0.25, 0.25, 0.25, 0.25], [-1.29, -0.43, 0.43, 1.29], [0.28, 0.28, 0.28, 0.28]),
    -0.4: ([0.23, 0.27, 0.27, 0.23], [-1.3, -0.41, 0.41, 1.3], [0.35, 0.35, 0.35, 0.35]),
    0.4: ([0.15, 0.35, 0.42, 0.08], [0.0, 0.0, 0.0, 0.0], [0.4, 0.75, 1.1, 1.6]),
    3.0: ([0.17, 0.39, 0.36, 0.08], [0.0, 0.0, 0.0, 0.0], [0.25, 0.62, 1.18, 2.0]),
    12.0: ([0.7, 0.1, 0.15, 0.05], [0.0, 0.0, 0.0, 0.0], [0.15, 0.7, 1.9, 2.8]),
}
# The same for a part of a circular source, with radii for means. One ring has the least kurtosis.
_RINGS = {
    -1.5: ([0.25, 0.25, 0.25, 0.25], [1.28, 1.34, 1.4, 1.46], [0.25, 0.25, 0.25, 0.25]),
    -1.0: ([0.25, 0.25, 0.25, 0.25], [0.65, 1.25, 1.45, 1.85], [0.25, 0.25, 0.25, 0.25]),
    -0.4: ([0.3, 0.3, 0.25, 0.15], [0.55, 1.05, 1.55, 2.15], [0.35, 0.35, 0.35, 0.35]),
} | {kurtosis: shape for kurtosis, shape in _SHAPES.items() if kurtosis > 0}
_NOISE = 0.05  # share of the variance first put down to noise


def _deconvolve(leak: Array, seen: Array) -> Array:
    """Each source's own cumulant, from those `seen` along the columns, into which it enters by `leak`."""
    return jnp.linalg.solve(leak + 1e-3 * jnp.eye(len(leak), dtype=leak.dtype), seen)


def _blend(shapes: dict, kurtosis: Array) -> Array:
    """`(3, R, parts, components)`: the weights, means and deviations between the two nearest `shapes`."""
    knots, table = jnp.array(list(shapes), kurtosis.dtype), jnp.array(list(shapes.values()), kurtosis.dtype)
    shares = jax.vmap(lambda one: jnp.interp(kurtosis, knots, one))(jnp.eye(len(knots), dtype=knots.dtype))
    return jnp.einsum("srp,sfk->frpk", shares, table)


def first_model(z: Array, count: Array, live: Array, mixing: Array) -> SourceModel:
    """A smooth law of about the right kind, power, kurtosis and phase. Only `count` samples are not zero."""

    def mean(x: Array) -> Array:
        return x.sum(-1) / count

    phase, circular = jnp.ones(mixing.shape[1], z.dtype), jnp.zeros(mixing.shape[1], bool)
    if jnp.iscomplexobj(z):
        # Independent parts give Cum(s, s, s, s) = phase^4 Cum(s, s*, s*, s), and a circular law gives 0.
        # Each source takes the kind of law that it is nearer to.
        y, gram = mixing.conj().T @ z, mixing.conj().T @ mixing
        energy, pseudo = (y * y.conj()).real, mean(y**2)
        kurtosis = mean(energy**2) - 2 * mean(energy) ** 2 - (pseudo * pseudo.conj()).real
        turn = _deconvolve(gram**4, mean(y**4) - 3 * pseudo**2)
        kurtosis = _deconvolve((gram * gram.conj()).real ** 2, kurtosis)
        circular = jnp.abs(turn) < jnp.abs(kurtosis) / 2
        turn = jnp.where(circular, 1, turn * kurtosis)
        phase = jnp.exp(0.25j * jnp.angle(jnp.where(jnp.abs(turn) > 1e-12, turn, 1)))
    a = real_matrix(mixing * phase)
    y, gram = a.T @ real_rows(z), a.T @ a
    kurtosis = _deconvolve(gram**4, mean(y**4) - 3 * mean(y**2) ** 2)
    # No law has an excess kurtosis under -2, and few have one over 30.
    least = jnp.sqrt(jnp.maximum(jnp.maximum(-kurtosis / 2, kurtosis / 30), 1e-4))
    power = jnp.maximum((1 - _NOISE) * _deconvolve(gram**2, mean(y**2)), least)
    power, kurtosis = (x.reshape(-1, len(phase)).T for x in (power, kurtosis))
    shapes = _blend(_SHAPES, kurtosis / power**2)
    if jnp.iscomplexobj(z):
        power = jnp.where(circular[:, None], power.mean(1, keepdims=True), power)
        rings = _blend(_RINGS, kurtosis.mean(1, keepdims=True) / power**2)
        shapes = jnp.where(circular[:, None, None], rings, shapes)
    weights, means, deviations = shapes
    scale = jnp.sqrt(power)[..., None]
    noise = jnp.diag(live.astype(z.dtype)) * (_NOISE * len(z) / len(a)) ** 0.5
    return SourceModel(
        phase, jnp.log(weights), scale * means, scale * deviations, noise, circular, jnp.zeros_like(phase)
    )
