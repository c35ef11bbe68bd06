"""Where to start again when a fit is stuck."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.eigenmatrices import eigenmatrices
from jaxica._src.linalg import add_diagonal, inverse_root, squared, unit_columns
from jaxica._src.refine.model import Target, Terms, with_kurtoses
from jaxica._src.statistics.hermitian import outer


def shaken(terms: Terms, key: Array, count: Array) -> Array:
    """Hops from the best fit alternate with fresh random columns."""
    random = unit_columns(
        jax.random.normal(jax.random.fold_in(key, count), terms.columns.shape, terms.columns.dtype)
    )
    return jnp.where(count % 2, unit_columns(terms.columns + 0.4 * random), random)


def swapped(terms: Terms, target: Target) -> Array:
    """Replace the tenth of the terms that would be missed least by the strongest ones left in the residual.

    Among many sources a stuck fit is nearly right: it has a few spare terms, and as many sources uncovered.
    """
    n_spare = -(-len(terms.kurtoses) // 10)
    gram = add_diagonal(squared(squared(terms.columns.conj().T @ terms.columns)), 1e-4)
    worth = terms.kurtoses**2 / squared(inverse_root(gram)).sum(0)
    kept = with_kurtoses(terms.columns[:, jnp.argsort(worth)[n_spare:]], target)
    b = outer(kept.columns)
    missing = eigenmatrices(target.cumulant - (b * kept.kurtoses) @ b.T, n_spare, rough=False).scaled
    return jnp.concatenate([kept.columns, dominant_columns(missing, jnp.iscomplexobj(kept.columns))], axis=1)
