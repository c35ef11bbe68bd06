"""The default check that the data determine the columns. It reads the cumulant, never the samples again."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.algebra.limits import n_entries
from jaxica._src.linalg import add_diagonal, inverse_root, squared
from jaxica._src.precision import epsilon
from jaxica._src.refine import model
from jaxica._src.refine.model import Target, Terms


def freedom(rank: Array, n_axes: int, n_sources: int, complex: bool) -> Array:
    """The cumulant's entries less the model's parameters, when `rank` axes are live."""
    table = [n_entries(j, complex) - n_sources * (2 * j - 1 if complex else j) for j in range(n_axes + 1)]
    return jnp.asarray(np.maximum(table, 1), jnp.float32)[rank]


def sensitivity(terms: Terms, target: Target) -> Array:
    """Each column's mean squared angular error for unit noise in each entry of the target."""
    columns, eps = terms.columns, epsilon(terms.columns)
    size, n_sources = model.to_real(columns).shape
    if model.is_dense(columns):
        normal = model.linearize(terms, target._replace(ridge=0 * target.ridge))[1]
        assert not callable(normal)
        half = inverse_root(add_diagonal(normal, 2 * eps * normal.diagonal() + eps**2))
        spread = squared(half).reshape(-1, size, n_sources).sum((0, 1))
    else:  # the part of the normal matrix that treats all sensors alike
        overlap = columns.conj().T @ columns
        spread = size / 4 * squared(inverse_root(add_diagonal(overlap * squared(overlap), 8 * eps))).sum(0)
    return spread / terms.kurtoses**2


def pairs_determined(kurtoses: Array, count: Array, complex: bool) -> Array:
    """With orthogonal columns, only a pair of sources that are both Gaussian is free to turn."""
    weakest = jnp.sort(squared(kurtoses))[:2].sum()
    return (len(kurtoses) == 1) | (weakest * count > (4 * 14 if complex else 24 * 11))
