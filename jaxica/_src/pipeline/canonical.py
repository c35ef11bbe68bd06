"""The order and phase of the columns, which the data leave free."""

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.numerics.linalg import nonzero, norm, safe_sqrt, squared, unit_columns
from jaxica._src.numerics.matching import anchors, best_order
from jaxica._src.types import Basis, Columns, PerSource

# An entry this close to the largest can anchor the phase. The value is irrational so that neither steering
# vectors, whose entries are all equal, nor matrices of round numbers fall on the boundary.
_ANCHOR = (5**0.5 - 1) / 2


def arrangement(mixing: Columns, kurtoses: PerSource, deviations: Array, init: Columns | None) -> Basis:
    """The permutation with phases that puts `mixing` in canonical form, or in that of `init`.

    Both rules read the columns in units of each sensor's deviation, so the sensors' units do not matter.
    """
    n_sensors, n_sources = mixing.shape
    units = lax.stop_gradient(1 / nonzero(deviations))[:, None]
    standard = unit_columns(mixing * units)
    tiebreak = 1e-3 * jnp.sqrt(jnp.arange(n_sensors, dtype=units.dtype) / n_sensors) @ squared(standard)
    order = jnp.argsort(lax.stop_gradient(jnp.abs(kurtoses) * (tiebreak - 1)))
    reference = anchors(standard, _ANCHOR)[order]
    if init is not None:
        warm = norm(init, 0).min() > 0
        order = jnp.where(warm, best_order(init * units, standard), order)
        reference = jnp.where(warm, (init.conj() * mixing[:, order]).sum(0), reference)
    phase = jnp.where(reference == 0, 1, reference.conj() / nonzero(safe_sqrt(squared(reference))))
    return jnp.where(jnp.arange(n_sources)[:, None] == order, phase, 0)
