"""Positive definite matrices. The inverse factor is a primitive, so that lanes can find it their own way."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxica._src.execution.platforms import by_platform
from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import Operator

_SMALL = 64  # rows, beyond which a solve does not go through the inverse factor

inverse_factor_p = core.Primitive("jaxica_inverse_factor")


def inverse_factor(matrix: Array) -> Array:
    """The lower triangular `W` with `W @ matrix @ W^H = I`. It has NaN if `matrix` is not definite."""
    return inverse_factor_p.bind(matrix)


def definite_solver(matrix: Array) -> Operator:
    if len(matrix) > _SMALL:
        return partial(jax.scipy.linalg.cho_solve, (_cholesky(matrix), True))
    half = inverse_factor(matrix)
    return lambda b: half.conj().T @ (half @ b)


def solve_definite(matrix: Array, b: Array) -> Array:
    return definite_solver(matrix)(b)


def solve_vector(matrix: Array, b: Array) -> Array:
    """The same for one vector in a loop. An accelerator then moves less without the inverse."""

    def substituted(matrix: Array, b: Array) -> Array:
        return jax.scipy.linalg.cho_solve((_cholesky(matrix), True), b)

    return by_platform(solve_definite, substituted, matrix, b)


def _cholesky(matrix: Array) -> Array:
    # LAPACK reads by columns, so the adjoint of a Hermitian matrix is the same one without a shuffle.
    return lax.linalg.cholesky(matrix.conj().mT, symmetrize_input=False)


def _by_lapack(matrices: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
    return lax.linalg.triangular_solve(_cholesky(matrices), identity, left_side=True, lower=True)


@own_settings
def _jvp(change: Array, half: Array, _: Array) -> Array:
    share = np.tri(half.shape[-1]) - np.eye(half.shape[-1]) / 2
    return -(half @ change @ half.conj().mT * jnp.broadcast_to(share.astype(half.dtype), half.shape)) @ half


inverse_factor_p.def_impl(_by_lapack)
inverse_factor_p.def_abstract_eval(lambda matrix: matrix)
mlir.register_lowering(inverse_factor_p, mlir.lower_fun(_by_lapack, multiple_results=False))
ad.defjvp2(inverse_factor_p, _jvp)
batching.fancy_primitive_batchers[inverse_factor_p] = lambda _, args, axes: (
    (inverse_factor(*args), None)
    if axes[0] is None
    else (inverse_factor(jnp.moveaxis(args[0], axes[0], 0)), 0)
)
