"""The paper's three bilinear maps, each zero on `(X, X)` exactly when X has rank at most one."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.numerics.precision import as_float, own_settings


def _squares(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    a, b = as_float(x), as_float(y)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"Expected square matrices (..., J, J) of one size, not {a.shape} and {b.shape}.")
    return a, b


@own_settings
def psi(x: ArrayLike, y: ArrayLike) -> Array:
    """`x_ij y_kl* - x_ik y_jl*` as `(..., J, J, J, J)`: the map of Algorithm 2."""
    a, b = _squares(x, y)
    product = a[..., :, :, None, None] * b.conj()[..., None, None, :, :]
    return product - product.swapaxes(-2, -3)


def phi(x: ArrayLike, y: ArrayLike) -> Array:
    """`psi(x, y) + psi(y, x)`: the map of Algorithm 1."""
    return psi(x, y) + psi(y, x)


@own_settings
def gamma(x: ArrayLike, y: ArrayLike) -> Array:
    """`XY + YX - tr(X) Y - tr(Y) X` as `(..., J, J)`: the map of Algorithm 3."""
    a, b = _squares(x, y)
    trace_a, trace_b = (jnp.trace(m, axis1=-2, axis2=-1)[..., None, None] for m in (a, b))
    return a @ b + b @ a - trace_a * b - trace_b * a
