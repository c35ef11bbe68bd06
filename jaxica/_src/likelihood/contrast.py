"""How far sources are from Gaussian, and from independent, by their third, fourth and sixth cumulants."""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool

from jaxica._src.execution.reductions import row_sums
from jaxica._src.likelihood.infomax import White
from jaxica._src.numerics.linalg import (
    from_real_rows,
    off_diagonal,
    real_rows,
    squared,
    transformed,
)
from jaxica._src.types import Basis, PerSource

_CHANCE = 9  # three standard errors, squared
# The variances of the three cumulants for one Gaussian sample, real and then complex: of a source, and with
# one or two of its factors from another.
_OWN, _SHARED = ((6, 24, 720), (2, 4, 36)), ((2, 4, 48), (1, 1, 4))
_SHARE = 1 / 3  # of its cumulants, which one of two blends at 25 degrees shares with the other


def flat_among(kurtoses: PerSource) -> Bool[Array, " R"]:
    """Those so close to zero that they say little of whether their sources are blends."""
    return jnp.abs(kurtoses) < 1


def _powers(parts: Sequence[Array]) -> list[Array]:
    """Of `u = |s|^2`, and then the real and any imaginary parts of `u s`, `s^2`, `s^3` and `u s^2`."""
    s = lax.complex(*parts) if len(parts) > 1 else parts[0]
    u = squared(s)
    odd = [u * s, s * s, s * s * s, u * s * s]
    return [u, u * u, u * u * u, *(part(x) for part in (jnp.real, jnp.imag)[: len(parts)] for x in odd)]


def _weighted(squares: Sequence[Array], variances: Sequence[int]) -> Array:
    return reduce(jnp.add, map(jnp.divide, squares, variances))


def contrasts(w: Basis, white: White) -> PerSource:
    """The squared cumulants of each row's source, over their variances. The sixth is so noisy that it fades
    out where it is not significant."""
    complex = jnp.iscomplexobj(w)
    means = row_sums(_powers, jnp.split(real_rows(transformed(w, white.z)), 1 + complex)).T / white.n_samples
    (power, fourth, sixth), (skew, pseudo, cube, lopsided) = means[:3], from_real_rows(means[3:], w)
    fourth -= 2 * power**2 + squared(pseudo)
    sixth -= 9 * power * fourth + 6 * power**3 + 9 * squared(skew) + squared(cube)
    sixth = (sixth - (pseudo.conj() * (6 * lopsided - 9 * power * pseudo)).real) ** 2
    sixth *= lax.stop_gradient(sixth / (sixth + _CHANCE * _OWN[complex][2] / white.n_samples))
    return _weighted([squared(skew), fourth**2, sixth], _OWN[complex])


def blended(w: Basis, white: White, flat: Bool[Array, " R"]) -> Bool[Array, " R"]:
    """The `flat` sources that share their cumulants with another, as at a false maximum of the likelihood."""
    total, s, complex = contrasts(w, white), transformed(w, white.z), jnp.iscomplexobj(w)
    u, n = squared(s), len(w)
    features = jnp.concatenate([u, u * (u - (4 if complex else 6))]) / white.n_samples
    with_powers = features @ u.T - features.sum(1, keepdims=True)
    shared = [squared(from_real_rows(real_rows(s) @ features[:n].T, s)).T, *jnp.split(with_powers**2, 2)]
    large = _weighted(shared, _OWN[complex]) > _SHARE**2 * jnp.maximum(total[:, None], total)
    significant = _weighted(shared, _SHARED[complex]) * white.n_samples > len(shared) * _CHANCE
    pairs = off_diagonal(large & significant & flat[:, None] & flat)
    return (pairs | pairs.T).any(0)
