"""The order and phase of the columns, which the data leave free."""

import jax.numpy as jnp
from jax import Array, lax

from jaxica._src.linalg import nonzero, norm, root, squared, unit_columns
from jaxica.metrics import match

# An entry this close to the largest can anchor the phase. The value is irrational so that neither steering
# vectors, whose entries are all equal, nor matrices of round numbers fall on the boundary.
_ANCHOR = (5**0.5 - 1) / 2


def arrangement(mixing: Array, kurtoses: Array, spread: Array, init: Array | None) -> Array:
    """The `(R, R)` permutation with phases that puts `mixing` in canonical form, or in that of `init`.

    Both rules read the columns in units of each sensor's `spread`, so the sensors' units do not matter.
    """
    n_sensors, n_sources = mixing.shape
    units = lax.stop_gradient(1 / nonzero(spread))[:, None].astype(mixing.dtype)
    standard = unit_columns(mixing * units)
    power = lax.stop_gradient(squared(standard))
    tiebreak = 1e-3 * jnp.sqrt(jnp.arange(n_sensors, dtype=power.dtype) / n_sensors) @ power
    order = jnp.argsort(lax.stop_gradient(jnp.abs(kurtoses)) * (tiebreak - 1))
    anchor = jnp.argmax(power >= _ANCHOR**2 * power.max(0), axis=0)
    reference = mixing[anchor, jnp.arange(n_sources)][order]
    if init is not None:
        warm = norm(init, 0).min() > 0
        order = jnp.where(warm, match(init * units, standard), order)
        reference = jnp.where(warm, (init.conj() * mixing[:, order]).sum(0), reference)
    phase = jnp.where(
        reference == 0, 1, reference.conj() / nonzero(root(squared(reference))).astype(mixing.dtype)
    )
    return jnp.where(jnp.arange(n_sources)[:, None] == order, phase, 0)
