"""Jacobi sweeps that put the most, or the least, energy on the diagonals of a set of Hermitian matrices.

Sets are `(R, R, K)`, so that a rotation works on contiguous runs of K numbers. `signs` is the signature
that the basis preserves: a pair of unlike signs turns by a hyperbolic rotation. `None` is orthogonal.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.linalg import squared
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


def _halved(x: Array, y: Array, metric: Array | float) -> tuple[Array, Array]:
    """A vector at half the angle of `(x, y)`, which is circular for `metric` 1 and hyperbolic for -1."""
    length = jnp.sqrt(x * x + metric * y * y)
    return jnp.where(x < 0, jnp.abs(y), length + x), jnp.where(
        x < 0, jnp.where(y < 0, x - length, length - x), y
    )


def _rotations(m: Array, partner: Array, signs: Array | None, phase: Array, off: bool) -> tuple[Array, Array]:
    """The best `q_i <- cos_i q_i + sin_i q_partner(i)` for each disjoint pair, in a set of norm 1."""
    n, own = len(m), jnp.arange(len(m), dtype=partner.dtype)
    low, high = jnp.minimum(own, partner), jnp.maximum(own, partner)
    metric = jnp.ones(n, m.real.dtype) if signs is None else signs * take(signs, partner)
    flat = m.reshape(n * n, -1)
    gap = take(flat, low * (n + 1)).real - metric[:, None] * take(flat, high * (n + 1)).real
    coupling = 2 * (take(flat, low * n + high) * phase).real
    # The gap is the only part of the diagonal that a rotation changes. A hyperbolic one gives it a least
    # value and no greatest, so both objectives seek that.
    x, y = (gap * gap - metric[:, None] * coupling * coupling).sum(1), 2 * (gap * coupling).sum(1)
    x, y = jnp.where(metric < 0, 1.0, -1 if off else 1) * x, jnp.where(off | (metric < 0), -y, y)
    y = jnp.where(metric < 0, jnp.clip(y, -0.99 * x, 0.99 * x), y)

    eps = 4 * epsilon(m)
    decided = (x * x + y * y > (eps * ((gap * gap + coupling * coupling).sum(1) + eps)) ** 2) & (
        own != partner
    )
    x, y = _halved(*_halved(jnp.where(decided, x, 1), jnp.where(decided, y, 0), metric), metric)
    cos, sin = lax.optimization_barrier(jnp.stack([x, y]) * lax.rsqrt(x * x + metric * y * y))
    return cos.astype(m.dtype), sin.astype(m.dtype) * jnp.where(own == low, phase, -metric * phase.conj())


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
        rows = m.reshape(n, -1)
        rows = lax.optimization_barrier(cos[:, None] * rows + sin.conj()[:, None] * take(rows, partner))
        m = rows.reshape(m.shape)
        m = cos[:, None] * m + sin[:, None] * take(m, np.s_[:], partner)
        basis = cos[:, None] * basis + sin[:, None] * take(basis, partner)
        return m, basis, count + 1, jnp.where(squared(sin).max() <= tolerance**2, quiet + 1, 0)

    state: tuple[Array, ...] = matrices, jnp.eye(n, dtype=matrices.dtype), jnp.array(0), jnp.array(0)
    _, basis, _, quiet = lax.while_loop(lambda s: (s[2] < max_sweeps * period) & (s[3] < period), turn, state)
    return basis.T, quiet >= period
