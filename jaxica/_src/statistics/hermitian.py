"""An orthonormal real basis of the Hermitian (or real symmetric) J x J matrices.

In it the cumulant is a real symmetric N x N matrix, whose eigenvectors are Hermitian matrices by
construction. A symmetric matrix keeps its upper triangle; a Hermitian one is flattened as Re + Im.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Inexact

from jaxica._src.numerics.linalg import from_real_rows, real_rows, take
from jaxica._src.types import Quartic


def dimension(n: int, complex: bool) -> int:
    """N, the number of real coordinates of an n x n matrix."""
    return n * n if complex else n * (n + 1) // 2


def triangle(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of the upper triangle, and the weights that make it orthonormal."""
    i, j = np.triu_indices(n)
    return i, j, np.where(i == j, 1, 2**0.5)


def positions(n: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its triangle."""
    i, j, _ = triangle(n)
    index = np.empty((n, n), np.int32)
    index[i, j] = index[j, i] = np.arange(len(i))
    return index


def _along_first(weight: np.ndarray, x: Array) -> Array:
    return x * weight.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1))


def pack(x: Array) -> Array:
    """Matrices `(J, J, ...)` to coordinates `(N, ...)`."""
    if jnp.iscomplexobj(x):
        return (x.real + x.imag).reshape(len(x) ** 2, *x.shape[2:])
    i, j, weight = triangle(len(x))
    return _along_first(weight, take(x, i, j))


def unpack(v: Array, complex: bool) -> Array:
    """Coordinates `(N, ...)` to matrices `(J, J, ...)`."""
    if complex:
        n = math.isqrt(len(v))
        x = v.reshape(n, n, *v.shape[1:])
        return ((1 + 1j) * x + (1 - 1j) * x.swapaxes(0, 1)) / 2
    n = math.isqrt(2 * len(v))
    return take(_along_first(1 / triangle(n)[2], v), positions(n))


def outer(a: Array) -> Array:
    """The coordinates `(N, R)` of `a_r a_r^H` for each column of `a` `(J, R)`."""
    if jnp.iscomplexobj(a):
        x, y = a.real, a.imag
        return ((x + y)[:, None] * x + (y - x)[:, None] * y).reshape(len(a) ** 2, *a.shape[1:])
    i, j, weight = triangle(len(a))
    return _along_first(weight, take(a, i) * take(a, j))


def outer_slopes(a: Array) -> Array:
    """The derivatives `(d, N, R)` of `outer` in each column's d real coordinates, real parts first."""
    x = real_rows(a)
    units = jnp.broadcast_to(jnp.eye(len(x), dtype=x.dtype)[..., None], (len(x), *x.shape))
    return jax.vmap(jax.linearize(lambda x: outer(from_real_rows(x, a)), x)[1])(units)


def curvature(n: int, complex: bool) -> np.ndarray:
    """The constant Hessian `(N, d, d)` of `outer` in a column's d real coordinates, real parts first."""
    unit = np.concatenate([np.eye(n), 1j * np.eye(n)], axis=1) if complex else np.eye(n)
    half = unit[:, None, :, None] * unit.conj()[None, :, None, :]
    full = half + half.swapaxes(2, 3)
    i, j, weight = triangle(n)
    return (
        (full.real + full.imag).reshape(n * n, 2 * n, 2 * n)
        if complex
        else full[i, j] * weight[:, None, None]
    )


def lift(m: Array) -> Array:
    """The matrix of `X -> m X m^H` in these coordinates."""
    if jnp.iscomplexobj(m):
        product = m[:, None, :, None] * m.conj()[None, :, None, :]
        return (product.real + product.imag.swapaxes(2, 3)).reshape(len(m) ** 2, -1)
    (i, j, rows), (k, n, columns) = triangle(m.shape[0]), triangle(m.shape[1])
    left, right = take(m, i).T, take(m, j).T
    product = take(left, k) * take(right, n) + take(left, n) * take(right, k)
    return _along_first(rows / 2, _along_first(columns, product).T)


def transform(matrix: Quartic, m: Array) -> Quartic:
    """The fourth-order statistics of `m @ y`, from the N x N `matrix` of those of `y`."""
    lifted = lift(m)
    return lifted @ matrix @ lifted.T


def to_tensor(matrix: Quartic, complex: bool) -> Inexact[Array, "J J J J"]:
    """The N x N `matrix` as `c_ijkl`."""
    half = jnp.moveaxis(unpack(matrix, complex), -1, 0)
    if complex:
        tensor = unpack(half.real, True).conj() + 1j * unpack(half.imag, True).conj()
    else:
        tensor = unpack(half, False)
    return tensor.transpose(2, 3, 0, 1)


def to_matrix(tensor: Inexact[Array, "J J J J"]) -> Quartic:
    """The inverse of `to_tensor`."""
    n = len(tensor)
    if jnp.iscomplexobj(tensor):
        return (tensor.real + tensor.imag.swapaxes(2, 3)).reshape(n * n, n * n)
    return pack(jnp.moveaxis(pack(tensor), 0, -1)).T


def symmetrize(matrix: Quartic, complex: bool) -> Quartic:
    """The nearest N x N matrix with all the index symmetries of a cumulant."""
    tensor = to_tensor(matrix, complex)
    if complex:
        return (matrix + to_matrix(tensor.swapaxes(1, 2))) / 2
    return (matrix + to_matrix(tensor.swapaxes(1, 2)) + to_matrix(tensor.swapaxes(1, 3))) / 3
