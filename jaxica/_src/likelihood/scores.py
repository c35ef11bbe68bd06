"""Each source's score, minus the slope of its log-density, learnt from its samples (Pham and Garat 1997).

Among combinations of fixed functions f, the one nearest the score has the weights `E[f f^T]^-1 E[f']`, which
needs no density. Sources have unit variance. For complex ones, f' is the derivative in s at fixed s*.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.reductions import row_sums
from jaxica._src.execution.samples import cached_length, sum_over_samples
from jaxica._src.numerics.linalg import add_diagonal, squared
from jaxica._src.types import Mask, PerSource, Scalar

type Sources = Inexact[Array, "R T"]

N_FUNCTIONS = 7
_PEAKS = 0.1, 0.4  # the widths of the functions that are for peaks at zero
_BEND = 3  # the |s|^2 around which the others level off


class Scores(NamedTuple):
    weights: Float[Array, "K R 1"]
    offset: Float[Array, "R 1"]
    pseudo: Inexact[Array, "R 1"]
    """The mean of `s^2`."""
    information: PerSource
    """The mean slope: 1 for a Gaussian source, and more for any other."""


def _gains[Values: (Array, np.ndarray)](u: Values) -> tuple[list[Values], list[Values]]:
    """The functions of `u = |s|^2` that multiply s, and their derivatives: for peaks, tails, edges and
    rings."""
    peaks: list = [width / (u + width**2) for width in _PEAKS]
    rest = 1 / (u + _BEND)
    v, dv = u * rest, _BEND * rest * rest
    narrowing: list = [peak * peak * (-1 / width) for peak, width in zip(peaks, _PEAKS, strict=True)]
    return [u**0, *peaks, v, v * v, v * v * v], [0 * u, *narrowing, dv, 2 * v * dv, 3 * v * v * dv]


def _terms[Values: (Array, np.ndarray)](u: Values) -> list[Values]:
    """By partial fractions, these and 1 span all products and slopes of the functions. They vanish at
    zero."""
    gains: list = _gains(u)[0]
    return [u * x for x in (*gains, gains[1] ** 2, gains[2] ** 2, *(gains[-1] * x for x in gains[3:]))]


@functools.cache
def _identities(complex: bool) -> np.ndarray:
    """From the means of 1 and the `_terms` to `E[f f^T]`, with `E[f']` as a further row."""
    u = np.geomspace(1e-4, 100, 200)
    gains, derivatives = map(np.array, _gains(u))
    wanted = np.concatenate([u * gains[:, None] * gains, [gains + (2 - complex) * u * derivatives]])
    return wanted @ np.linalg.pinv(np.array([u**0, *_terms(u)]))


def _last(s: Sources, pseudo: Array) -> tuple[Sources, Float[Array, "R T"] | float]:
    """A function and its slope, for a real source's skew or for a complex one that is not circular."""
    if jnp.iscomplexobj(s):
        return pseudo * s.conj(), 0.0
    gains, derivatives = _gains(s * s)
    return gains[3], 2 * s * derivatives[3]


def _even_terms(rows: Sequence[Array]) -> list[Array]:
    """From `|s|^2`, and the `_last` function's products with s and with itself."""
    u, crossed, own = rows
    return [*(crossed * gain for gain in _gains(u)[0]), own, *_terms(u)]


def _real_terms(rows: Sequence[Array]) -> list:
    (s,) = rows
    last, slope = _last(s, s)
    odd = [s * gain for gain in _gains(s * s)[0][1:]]
    return [*_even_terms([s * s, last * s, last * last]), *odd, last, slope]


def learn(s: Sources, count: Scalar) -> Scores:
    """From `count` samples. Any others are zero."""
    complex, n = jnp.iscomplexobj(s), N_FUNCTIONS - 1
    pseudo = (s * s).sum(1, keepdims=True) / count if complex else jnp.ones_like(s[:, :1])

    def sums(pseudo: Array, s: Sources, used: Mask) -> Array:
        s = s if used is None else s * used
        if not complex:
            return row_sums(_real_terms, [s])
        last = _last(s, pseudo)[0]
        return row_sums(_even_terms, [squared(s), (last.conj() * s).real, squared(last)])

    def solve(sums: Array) -> tuple[Array, Scalar, Scalar]:
        identities = _identities(complex).astype(sums.dtype)
        crossed, terms, odd = jnp.split(sums, [n + 1, n + identities.shape[-1]])
        radial = identities[..., 0] + identities[..., 1:] @ terms
        means, slope = (0 * crossed, 0) if complex else (jnp.pad(odd[:-1], (1, 0)), odd[-1])
        products = jnp.block([[radial[:n], crossed[:n, None]], [crossed]])
        # The ridge is the sampling noise of a narrow peak's slope, and for the rest what float32 resolves.
        share = 1e-5 + jnp.array([0, *(2 / w**3 for w in _PEAKS), 0, 0, 0, 0], sums.dtype) / count
        covariance = add_diagonal(products - means[:, None] * means, share * products.diagonal() + 1e-6)
        weights = solve_definite(covariance, slopes := jnp.append(radial[n], slope))
        return weights, weights @ means, weights @ slopes

    totals = sum_over_samples(sums, pseudo, s, None, cached_length(len(s)))
    weights, offset, information = jax.vmap(solve)(totals / count)
    return Scores(weights.T[..., None], offset[:, None], pseudo, information)


def score(scores: Scores, s: Sources) -> tuple[Sources, Float[Array, "R T"], Sources]:
    """The score of each sample, its derivative in s, and what varies of that in s*."""
    u, (last, slope) = squared(s), _last(s, scores.pseudo)
    gain, bend = (sum(w * x for w, x in zip(scores.weights, each, strict=False)) for each in _gains(u))
    psi = s * gain + scores.weights[-1] * last - scores.offset
    return psi, gain + (2 - jnp.iscomplexobj(s)) * u * bend + scores.weights[-1] * slope, s * s * bend
