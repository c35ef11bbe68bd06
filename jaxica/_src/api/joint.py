"""The public joint (off-)diagonalizers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Inexact, Int, Shaped

from jaxica._src.api import inputs
from jaxica._src.api.announce import announce_bases
from jaxica._src.api.options import check_solver
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.export import exportable
from jaxica._src.execution.memory import require_memory
from jaxica._src.numerics.keys import member_key
from jaxica._src.numerics.linalg import nonzero, norm, safe_sqrt, squared
from jaxica._src.numerics.matching import anchors
from jaxica._src.numerics.precision import as_float, epsilon
from jaxica._src.pipeline.verdict import first_of
from jaxica._src.result.status import Status
from jaxica._src.solvers.joint import SolverChoice, solve_jointly
from jaxica._src.solvers.levenberg import rounding_level
from jaxica._src.solvers.manifold import energy, rotated
from jaxica._src.types import Flag, KeyWords, MatrixSet, PerSource


class JointResult(NamedTuple):
    """`basis^H M basis` is (off-)diagonal for each matrix M, up to the relative `residual`."""

    basis: Inexact[Array, "... R R"]
    residual: Float[Array, "..."]
    status: Int[Array, "..."]

    @property
    def ok(self) -> Array:
        return self.status == Status.OK.value


exportable(JointResult)


def _determined(m: MatrixSet, signs: PerSource | None) -> Flag:
    """Whether every two diagonals differ, over the set, by more than the noise off the diagonals would
    once in a few hundred times."""
    (n, _, count), diagonals = m.shape, jnp.diagonal(m).real
    used = (squared(m).sum((0, 1)) > 0).sum()
    noise = (
        energy(m, jnp.eye(n, dtype=m.dtype), diagonal=False) / max(n * (n - 1), 1) / jnp.maximum(used - 1, 1)
    )
    noise = jnp.maximum(
        noise / (1 + jnp.iscomplexobj(m)), rounding_level(m) * squared(m).sum() / (n * count * 100)
    )
    alike = 1 if signs is None else signs[:, None] * signs
    gaps = squared(diagonals[:, :, None] - alike * diagonals[:, None]).sum(0)
    return ((gaps > 4 * noise * (jnp.sqrt(used) + 2.5) ** 2) | np.eye(n, dtype=bool)).all()


def _solve(
    matrices: Shaped[Array, "K R R"], signs: Array | None, key: KeyWords, *, solver: SolverChoice, off: bool
) -> JointResult:
    m = jnp.moveaxis(as_float(matrices), 0, -1)
    finite = jnp.isfinite(m).all()
    m = jnp.where(finite, m, 0)
    m = m * (1 / lax.stop_gradient(nonzero(jnp.abs(m).max()))).astype(m.dtype)
    m, skew = (m + m.conj().swapaxes(0, 1)) / 2, (m - m.conj().swapaxes(0, 1)) / 2
    if jnp.iscomplexobj(m):  # a basis that diagonalizes a matrix diagonalizes both its Hermitian parts
        m = jnp.concatenate([m, 1j * skew], axis=-1)
    signs = None if signs is None else jnp.where(signs < 0, -1, 1).astype(m.real.dtype)
    basis, converged = solve_jointly(m, signs, solver, off=off, key=member_key(key))
    pivot = anchors(basis, 1 - epsilon(m) ** 0.4)
    basis = basis * (pivot.conj() / jnp.abs(pivot))
    determined = norm(m) > 0 if off else _determined(lax.stop_gradient(rotated(m, basis)), signs)
    status = first_of(
        (~finite, Status.NOT_FINITE), (~determined, Status.NOT_DETERMINED), (~converged, Status.NOT_CONVERGED)
    )
    result = basis, safe_sqrt(energy(m, basis, diagonal=off)) / nonzero(norm(m))
    basis, residual = (jnp.where(finite & converged, x, lax.stop_gradient(x)) for x in result)
    return JointResult(basis, residual, status)


def _joint(
    matrices: ArrayLike, signature: ArrayLike | None, key: Array | None, *, solver: SolverChoice, off: bool
) -> JointResult:
    m = inputs.matrix_set(matrices)
    check_solver(solver)
    batch, (count, n) = m.shape[:-3], m.shape[-3:-1]
    searching = off and solver == "auto"
    numbers = 8 * count * n**2 + searching * (n**4 + count * n**3)
    require_memory(
        numbers * max(m.dtype.itemsize, 4),
        f"A set of {count} matrices {n} x {n}",
        "Use solver='jacobi' or smaller matrices.",
    )
    signs = (
        None
        if signature is None
        else inputs.broadcast(batch, inputs.numeric(signature, "signature"), (n,), "signature")
    )
    result = over_batch(_solve, batch, m, signs, inputs.key_words(key, batch), solver=solver, off=off)
    announce_bases(result.status)
    return result


def joint_diagonalize(
    matrices: ArrayLike, *, solver: SolverChoice = "auto", signature: ArrayLike | None = None
) -> JointResult:
    """The orthogonal or unitary Q that makes `Q^H M Q` most diagonal for Hermitian M, `(..., K, R, R)`.

    `solver` is "jacobi", "optax", an optax optimizer, or "auto": Jacobi, then optax where that has not
    converged. It is `NOT_DETERMINED` where two diagonals are alike to within the noise. With a
    `signature` `(..., R)` of signs, Q is J-orthogonal: `Q^H diag(signature) Q` is kept.
    """
    return _joint(matrices, signature, None, solver=solver, off=False)


def joint_off_diagonalize(
    matrices: ArrayLike,
    *,
    solver: SolverChoice = "auto",
    signature: ArrayLike | None = None,
    key: Array | None = None,
) -> JointResult:
    """As `joint_diagonalize`, but Q makes the diagonals smallest.

    This objective has local minima. "auto" adds a second-order finish and further starts, drawn from `key`,
    and is `ok` once the diagonals vanish or the lowest minimum keeps recurring. The other solvers descend
    once and are `ok` at any stationary point: read the `residual`.
    """
    return _joint(matrices, signature, key, solver=solver, off=True)
