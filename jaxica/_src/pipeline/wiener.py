"""The sources of a mixture that was identified from its time structure."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.fit import gaussian
from jaxica._src.numerics.linalg import add_diagonal, inner, nonzero, norm, squared, transformed, unit_columns
from jaxica._src.result.mixture import Mixture
from jaxica._src.statistics.outliers import without_clicks
from jaxica._src.statistics.tiles import filtered, tile_covariances, tiles_for
from jaxica._src.types import Mask, PerSource, Samples, Scalar, Square

_UPDATES = 16  # of each tile's powers


def _tile_filter(whitener: Square, level: Scalar, powers: PerSource, columns: Array) -> Inexact[Array, "R J"]:
    """`columns` holds the sources' and then the noise's. The powers climb the likelihood by ratios."""
    own = columns[:, : len(powers)]

    def update(_: int, powers: PerSource) -> PerSource:
        half = gaussian.whitened(whitener, level, powers, columns)[0]
        seen = half @ whitener @ own
        return powers * squared(half.conj().T @ seen).sum(0) / nonzero(squared(seen).sum(0)) + 1e-8 * level

    powers = lax.fori_loop(0, _UPDATES, update, powers)
    half = gaussian.whitened(whitener, level, powers, columns)[0] @ whitener
    return (half @ own * powers).conj().T @ half


def wiener_sources(x: Samples, used: Mask, mixture: Mixture) -> Inexact[Array, "R T"]:
    """`D_k A^H C_k^-1 x` in each tile of the centred samples, whose powers `D_k` are found anew."""
    assert mixture.noise is not None
    tiling, scale = tiles_for(mixture.statistics, x.shape[-1], *mixture.mixing.shape), nonzero(mixture.scale)
    terms = jnp.hstack([mixture.mixing * mixture.deviations, mixture.noise]) / scale
    units = 1 / nonzero(norm(terms, 1))[:, None]
    forward = inverse_factor(add_diagonal(inner(terms * units, terms * units), 1e-5)) * units.T
    z, columns = transformed(forward / scale, x), forward @ mixture.mixing

    data = gaussian.observed(tile_covariances(z, without_clicks(z, used), tiling))
    start = gaussian.first_powers(unit_columns(columns), data)._replace(noise=forward @ mixture.noise / scale)
    filters = gaussian.over_model(_tile_filter, start, data)
    return filtered(filters, z, tiling) * (scale / nonzero(norm(columns, 0)))[:, None]
