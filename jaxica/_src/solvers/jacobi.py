"""Jacobi sweeps that put the most, or the least, energy on the diagonals of a set of Hermitian matrices.

Sets are `(R, R, K)`, so that a rotation works on contiguous runs of K numbers. `signs` is the signature
that the basis preserves: a pair of unlike signs turns by a hyperbolic rotation. `None` is orthogonal.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.linalg import nonzero, squared
from jaxica._src.precision import epsilon
from jaxica._src.statistics.hermitian import take


def _partners(n: int) -> np.ndarray:
    """Round-robin order: row r pairs every index with another, or with itself when it sits the round out."""
    rounds = n - 1 + n % 2
    partner = (2 * np.arange(rounds)[:, None] - np.arange(n)) % rounds
    if n % 2 == 0:
        partner[:, -1] = np.arange(rounds)
        np.fill_diagonal(partner, n - 1)
    return partner.astype(np.int32)


def _rotations(m: Array, partner: Array, signs: Array | None, phase: Array, off: bool) -> tuple[Array, Array]:
    """The best `column_i <- cos_i column_i + sin_i column_partner(i)` for each disjoint pair, in a set of norm 1."""
    own = jnp.arange(len(m), dtype=partner.dtype)
    low, high = jnp.minimum(own, partner), jnp.maximum(own, partner)
    unlike = jnp.zeros(len(m), bool) if signs is None else signs != take(signs, partner)
    first, second = take(m, low, low).real, take(m, high, high).real
    gap = first + jnp.where(unlike[:, None], second, -second)
    coupling = 2 * (take(m, low, high) * phase).real
    gg, cc, gc = (gap * gap).sum(1), (coupling * coupling).sum(1), 2 * (gap * coupling).sum(1)
    x, y = (cc - gg, -gc) if off else (gg - cc, gc)

    eps = 4 * epsilon(m)
    decided = x * x + y * y > (eps * (gg + cc + eps)) ** 2  # else the angle would be rounding noise
    angle = jnp.where(decided & (own != partner), jnp.arctan2(y, x) / 4, 0)
    cos, sin = jnp.cos(angle), jnp.where(own == low, 1, -1) * jnp.sin(angle)
    if signs is not None:  # either objective wants the least of the gap, as the other diagonal term is fixed
        angle = -jnp.arctanh(jnp.clip(gc / nonzero(gg + cc), -0.99, 0.99)) / 4
        cos, sin = jnp.where(unlike, jnp.cosh(angle), cos), jnp.where(unlike, jnp.sinh(angle), sin)
    return cos.astype(m.dtype), sin.astype(m.dtype) * jnp.where(own == low, phase, phase.conj())


def jacobi(
    matrices: Array, signs: Array | None, off: bool, max_sweeps: int, tolerance: float
) -> tuple[Array, Array]:
    """The basis, and whether a whole sweep turned by less than `tolerance` radians."""
    n = len(matrices)
    partners = jnp.asarray(_partners(n))
    # A complex rotation has two degrees of freedom, which take turns.
    phases = jnp.array([1, 1j] if jnp.iscomplexobj(matrices) else [1], matrices.dtype)
    period = len(partners) * len(phases)

    def turn(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, basis, count, quiet = state
        partner = take(partners, lax.rem(lax.div(count, len(phases)), len(partners)))
        cos, sin = _rotations(m, partner, signs, take(phases, lax.rem(count, len(phases))), off)
        m = cos[:, None, None] * m + sin.conj()[:, None, None] * take(m, partner)
        m = m.swapaxes(0, 1)
        m = (cos[:, None, None] * m + sin[:, None, None] * take(m, partner)).conj()
        basis = cos[:, None] * basis + sin[:, None] * take(basis, partner)
        return m, basis, count + 1, jnp.where(squared(sin).max() <= tolerance**2, quiet + 1, 0)

    state = matrices, jnp.eye(n, dtype=matrices.dtype), jnp.array(0), jnp.array(0)
    _, basis, _, quiet = lax.while_loop(lambda s: (s[2] < max_sweeps * period) & (s[3] < period), turn, state)
    return basis.T, quiet >= period
