"""The public joint (off-)diagonalizers."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxica._src import inputs
from jaxica._src.batching.dispatch import over_batch
from jaxica._src.batching.memory import require_memory
from jaxica._src.batching.tiles import tiled
from jaxica._src.linalg import nonzero, norm, root
from jaxica._src.options import check_solver
from jaxica._src.precision import as_float, epsilon
from jaxica._src.solvers.joint import SolverChoice, solve_jointly
from jaxica._src.solvers.manifold import energy
from jaxica._src.status import Status, announce


class JointResult(NamedTuple):
    """`basis^H M basis` is (off-)diagonal for each matrix M, up to the relative `residual`."""

    basis: Array
    residual: Array
    status: Array

    @property
    def ok(self) -> Array:
        return self.status == Status.OK.value


def _solve(
    solver: SolverChoice, off: bool, matrices: Array, signs: Array | None, key: Array | None
) -> JointResult:
    m = jnp.moveaxis(as_float(matrices), 0, -1)
    finite = jnp.isfinite(m).all()
    m = jnp.where(finite, m, 0)
    m = m * (1 / lax.stop_gradient(nonzero(jnp.abs(m).max()))).astype(m.dtype)
    m, skew = (m + m.conj().swapaxes(0, 1)) / 2, (m - m.conj().swapaxes(0, 1)) / 2
    if jnp.iscomplexobj(m):  # a basis that diagonalizes a matrix diagonalizes both its Hermitian parts
        m = jnp.concatenate([m, 1j * skew], axis=-1)
    signs = None if signs is None else jnp.where(signs < 0, -1, 1).astype(m.real.dtype)
    basis, converged = solve_jointly(m, signs, solver, off=off, key=inputs.member_key(key))
    pivot = basis[
        jnp.argmax(jnp.abs(basis) * (1 - epsilon(m) ** 0.4 * jnp.arange(len(m))[:, None]), 0),
        jnp.arange(len(m)),
    ]
    basis = basis * (pivot.conj() / jnp.abs(pivot))
    status = jnp.where(
        finite, jnp.where(converged, Status.OK.value, Status.NOT_CONVERGED.value), Status.NOT_FINITE.value
    )
    result = basis, root(energy(m, basis, diagonal=off)) / nonzero(norm(m))
    basis, residual = (jnp.where(finite & converged, x, lax.stop_gradient(x)) for x in result)
    return JointResult(basis, residual, status.astype(jnp.int32))


def _kernel(options: tuple[SolverChoice, bool], *member: Any) -> JointResult:
    return tiled(partial(_solve, *options), *member)


def _joint(
    matrices: ArrayLike, solver: SolverChoice, off: bool, signature: ArrayLike | None, key: Any
) -> JointResult:
    m = inputs.numeric(matrices, "matrices")
    if m.ndim < 3 or m.shape[-1] != m.shape[-2] or 0 in m.shape[-3:]:
        raise ValueError(
            f"matrices must be (..., K, R, R), not {m.shape}. For one matrix, pass matrices[None]."
        )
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
        else inputs.spread_over(batch, inputs.numeric(signature, "signature"), (n,), "signature")
    )
    result = over_batch(_kernel, (solver, off), batch, m, signs, inputs.key_words(key, batch))
    announce(result.status)
    return result


def joint_diagonalize(
    matrices: ArrayLike, *, solver: SolverChoice = "auto", signature: ArrayLike | None = None
) -> JointResult:
    """The orthogonal or unitary Q that makes `Q^H M Q` most diagonal for Hermitian M, `(..., K, R, R)`.

    `solver` is "jacobi", "optax", an optax optimizer, or "auto": Jacobi, then optax where that has not
    converged. With a `signature` `(..., R)` of signs, Q is J-orthogonal: `Q^H diag(signature) Q` is kept.
    """
    return _joint(matrices, solver, False, signature, None)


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
    return _joint(matrices, solver, True, signature, key)
