"""Jacobi sweeps that put the most, or the least, energy on the diagonals of a set of Hermitian matrices.

Sets are `(R, R, K)`, so that a rotation works on contiguous runs of K numbers. `signs` is the signature
that the basis preserves: a pair of unlike signs turns by a hyperbolic rotation. `None` is orthogonal.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.numerics.linalg import squared, take
from jaxica._src.numerics.precision import epsilon
from jaxica._src.types import Basis, Flag, MatrixSet, PerSource


def _seating(n: int) -> tuple[np.ndarray, np.ndarray]:
    """A round robin: each seat's partner (itself, if it sits out), and the seat that next moves into it."""
    circle = n - 1 + n % 2
    partner, successor = -np.arange(n) % circle, (np.arange(n) + 1) % circle
    if n > circle:
        partner[0], partner[-1], successor[-1] = circle, 0, circle
    return partner, successor


def _half(x: Array | float, y: Array, metric: Array) -> Array:
    """The tangent of half the angle of `(x, y)`, which is circular for `metric` 1 and hyperbolic for -1."""
    return y / (x + jnp.sqrt(x * x + metric * y * y))


def _rotations(
    m: MatrixSet, partner: np.ndarray, signs: PerSource | None, phase: Array, off: bool
) -> tuple[Array, Array]:
    """The best `q_i <- cos_i q_i + sin_i q_partner(i)` for each disjoint pair, in a set of norm 1."""
    n, own = len(m), np.arange(len(m))
    low, high = np.minimum(own, partner), np.maximum(own, partner)
    metric = jnp.ones(n, m.real.dtype) if signs is None else signs * take(signs, partner)
    # Row 0 is the gap between a pair's diagonal entries, and row 1 the entry that couples the pair, twice.
    flat, top = m.reshape(n * n, -1), np.arange(2)[:, None, None] == 0
    first, second = (take(flat, np.stack([i * n + i, low * n + high])) for i in (low, high))
    parts = jnp.where(top, first.real - metric[:, None] * second.real, 2 * (first * phase).real)
    (gaps, cross), (_, couplings) = (parts[:, None] * parts).sum(3)
    # The gap is the only part of the diagonal that a rotation changes. A hyperbolic one gives it a least
    # value and no greatest, so both objectives seek that.
    x = jnp.where(metric < 0, 1.0, -1 if off else 1) * (gaps - metric * couplings)
    y = jnp.where(off | (metric < 0), -2 * cross, 2 * cross)
    y = jnp.where(metric < 0, jnp.clip(y, -0.99 * x, 0.99 * x), y)
    y = jnp.where(jnp.abs(y) < -0.01 * x, x / 100, y)  # at the worst angle, either way will do

    eps = 4 * epsilon(m)
    decided = (x * x + y * y > (eps * (gaps + couplings + eps)) ** 2) & (own != partner)
    tan = _half(1, _half(jnp.where(decided, x, 1), jnp.where(decided, y, 0), metric), metric)
    cos = lax.rsqrt(1 + metric * tan * tan)
    side = jnp.where(own == low, phase, -metric * phase.conj())
    return cos.astype(m.dtype), (tan * cos).astype(m.dtype) * side


def jacobi(
    matrices: MatrixSet, signs: PerSource | None, *, off: bool, max_sweeps: int, tolerance: float
) -> tuple[Basis, Flag]:
    """The basis, and whether a whole sweep turned by less than `tolerance` radians."""
    n, complex = len(matrices), jnp.iscomplexobj(matrices)
    partner, successor = _seating(n)

    def turn(count: Array, state: tuple) -> tuple:
        m, basis, signs, largest = state
        # A complex rotation has two degrees of freedom, which take turns.
        phase = jnp.where(count % 2, 1j, 1).astype(m.dtype) if complex else jnp.ones((), m.dtype)
        cos, sin = (take(x, successor)[:, None] for x in _rotations(m, partner, signs, phase, off))

        def mixed(rows: Array, sin: Array) -> Array:
            return cos * take(rows, successor) + sin * take(rows, partner[successor])

        m = mixed(m.reshape(n, -1), sin.conj()).reshape(m.shape)
        m = cos * take(m, np.s_[:], successor) + sin * take(m, np.s_[:], partner[successor])
        signs = None if signs is None else take(signs, successor)
        return m, mixed(basis, sin), signs, jnp.maximum(largest, squared(sin[:, 0]))

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        start = *state[:2], signs, jnp.zeros(n, matrices.real.dtype)
        m, basis, _, largest = lax.fori_loop(0, (n - 1 + n % 2) * (1 + complex), turn, start)
        return m, basis, state[2] + 1, largest.max() <= tolerance**2

    state: tuple[Array, ...] = matrices, jnp.eye(n, dtype=matrices.dtype), jnp.array(0), jnp.array(False)
    _, basis, _, quiet = lax.while_loop(lambda s: (s[2] < max_sweeps) & ~s[3], sweep, state)
    return basis.T, quiet
