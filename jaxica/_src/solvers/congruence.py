"""Joint diagonalization by a matrix that need not be orthogonal: `W M_k W^H` diagonal for each k.

A step is relative, `W <- (I - E) W`. To first order an entry off the diagonal is `E_ij d_j + E_ji* d_i`, so
least squares give E a pair at a time (Ziehe and others 2004; Tichavsky and Yeredor 2009).
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.execution.loops import iterate
from jaxica._src.numerics.linalg import from_real_rows, nonzero, norm, off_diagonal, real_rows
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import solve_near
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.manifold import rotated
from jaxica._src.types import Basis, Count, Flag, MatrixSet, Operator

_STEPS = 200
_RADIUS = 0.7  # of each row of a step


def _relative(matrices: MatrixSet, w: Basis) -> tuple[Array, Array]:
    """The correlations `sum_k m_ij d_j` and `sum_k d_i d_j`, for diagonals d of unit length."""
    m = rotated(matrices, w.conj().T)
    d = jnp.diagonal(m).real.T
    return off_diagonal((m * d).sum(2)), d @ d.T


def _newton(gram: Array, g: Array) -> Array:
    own = gram.diagonal()[:, None] * (1 + 10 * epsilon(gram))
    return off_diagonal((own * g - gram * g.conj().T) / nonzero(own * own.T - gram**2))


def _start(matrices: MatrixSet) -> Basis:
    """Exact if the sum of the matrices is definite and there is no noise."""
    values, vectors = spectrum(matrices.sum(2))
    w = (vectors * lax.rsqrt(jnp.maximum(jnp.abs(values), 1e-5 * jnp.abs(values).max() + 1e-20))).conj().T
    blend = matrices @ np.cos(np.arange(matrices.shape[2]) ** 2).astype(values.dtype)
    return spectrum(w @ blend @ w.conj().T)[1].conj().T @ w


def _stationary(x: Array, parameters: tuple[MatrixSet, Basis]) -> Array:
    matrices, w = parameters
    step = from_real_rows(x, w)
    g = _relative(matrices, w - step @ w)[0]
    return real_rows(_newton(_relative(*parameters)[1], g) - step + off_diagonal(step))


def _moved(matrices: MatrixSet, w: Basis) -> Basis:
    def solve(jacobian: Operator, b: Array, _: object) -> Array:
        return solve_near(jacobian, b, lambda x: x)

    return w - from_real_rows(implicit_root(_stationary, 0 * real_rows(w), (matrices, w), solve), w) @ w


def congruence(matrices: MatrixSet, *, rough: bool) -> tuple[Basis, Flag]:
    """W, with rows of any length, and whether it converged. A `rough` answer has no derivative."""
    matrices = matrices * (1 / lax.stop_gradient(nonzero(norm(matrices))))
    tolerance = 0.01 if rough else epsilon(matrices) ** 0.5 if epsilon(matrices) > 1e-10 else 1e-11

    def step(state: tuple[Basis, Count, Array], matrices: MatrixSet) -> tuple[Basis, Count, Array]:
        w, steps, _ = state
        g, gram = _relative(matrices, w)
        scales = nonzero(gram.diagonal()) ** -0.25
        e = scales[:, None] * _newton(gram, g) / scales
        size = norm(e, 1).max()
        w = scales[:, None] * w
        return w - e * jnp.minimum(1, _RADIUS / size) @ w, steps + 1, size

    fixed = lax.stop_gradient(matrices)
    state = _start(fixed), jnp.array(0), jnp.array(jnp.inf, fixed.real.dtype)
    w, _, size = iterate(
        lambda s: (s[1] < (30 if rough else _STEPS)) & (s[2] > tolerance), step, state, fixed
    )
    return w if rough else with_derivatives(_moved, w, matrices, w), size <= tolerance
