"""Where to start again when a fit is stuck."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.eigenmatrices import eigenmatrices
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.fit.model import Target, Terms, with_kurtoses
from jaxica._src.numerics.linalg import add_diagonal, squared, unit_columns
from jaxica._src.statistics.hermitian import outer
from jaxica._src.types import Columns, Count


def shaken(terms: Terms, key: Array, count: Count) -> Columns:
    """Hops from the best fit alternate with fresh random columns."""
    random = unit_columns(
        jax.random.normal(jax.random.fold_in(key, count), terms.columns.shape, terms.columns.dtype)
    )
    return jnp.where(count % 2, unit_columns(terms.columns + 0.4 * random), random)


def swapped(terms: Terms, target: Target, stale: Count) -> Columns:
    """Replace the terms that would be missed least by the strongest ones left in the residual.

    Among many sources a stuck fit is nearly right: it has a few spare terms, and as many sources uncovered.
    Each attempt that has gone `stale` replaces more, up to an eighth.
    """
    columns, most = terms.columns, -(-len(terms.kurtoses) // 8)
    gram = add_diagonal(squared(squared(columns.conj().T @ columns)), 1e-4)
    worth = terms.kurtoses**2 / squared(inverse_factor(gram)).sum(0)
    columns = columns[:, jnp.argsort(worth)]
    n_spare = jnp.maximum((worth < 0.1 * jnp.median(worth)).sum(), 1) * 3**stale
    spare = jnp.arange(len(worth)) < jnp.minimum(n_spare, most)
    kept = with_kurtoses(jnp.where(spare, 0, columns), target)
    b = outer(kept.columns)
    missing = eigenmatrices(target.cumulant - (b * kept.kurtoses) @ b.T, most, rough=False).scaled
    return jnp.where(
        spare, columns.at[:, :most].set(dominant_columns(missing, jnp.iscomplexobj(columns))), columns
    )
