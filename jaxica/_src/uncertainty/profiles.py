"""The errors of columns that come from a set of matrices, and so rest on how the sources' powers differ."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.fit import gaussian, scoring
from jaxica._src.numerics.linalg import from_real_rows, nonzero, product, real_rows, squared
from jaxica._src.solvers.arrow import reduced
from jaxica._src.solvers.eigenspace import spectrum
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.tiles import Covariances, variation
from jaxica._src.types import PerSource
from jaxica._src.uncertainty.blocks import Errors, chance, turns, variance
from jaxica._src.uncertainty.count import Tally


def contrasts(powers: Float[Array, "K R"], covariances: Float[Array, "K R R"]) -> PerSource:
    """How far each source's powers are from a multiple of another's, in squared standard errors. Sources
    whose powers rise and fall alike cannot be told apart."""
    own = jnp.diagonal(covariances, axis1=1, axis2=2)
    first, second = powers[:, :, None], powers[:, None]

    def squared_gaps(weights: Array) -> tuple[Array, Array]:
        """For the multiple that suits these weights, and the weights that suit it."""
        c = jnp.sqrt((weights * first**2).sum(0) / nonzero((weights * second**2).sum(0)))
        c = jnp.where((weights * first * second).sum(0) < 0, -c, c)
        weights = 1 / (1.0001 * (own[:, :, None] + c * c * own[:, None]) - 2 * c * covariances + 1e-30)
        return (weights * (first - c * second) ** 2).sum(0), weights

    gaps, weights = squared_gaps(jnp.ones_like(covariances[:1]))
    if len(covariances) > 1:
        gaps = squared_gaps(squared_gaps(weights)[1])[0]
    return jnp.where(jnp.eye(len(gaps), dtype=bool), (powers**2 / own).sum(0), gaps).min(1)


def tile_errors(x: gaussian.Powers, data: gaussian.Observed, to_sensors: Array) -> Errors:
    """The larger of Fisher's errors, widened by the misfit, and those that the tiles give as blocks.

    Chance differences between the sources' powers pass for information, so their share is taken off.
    """
    shared, own, arrow = scoring.slopes(x, data)
    half, cross, factors = reduced(arrow, 0.0)
    present, (n_axes, n_sources) = (data.shares > 0).astype(half.dtype), x.columns.shape
    covariances, n_tiles = product(factors.mT, factors), present.sum()
    pinned = (squared(factors).sum(1) * scoring.push(own, data)).sum(1)
    freedom = present @ (dimension(n_axes, jnp.iscomplexobj(x.columns)) - n_sources + pinned) - len(half)
    freedom = jnp.maximum(freedom + n_sources, 1)
    usual = data.unit * (freedom + jnp.sqrt(2 * freedom))
    misfit = jnp.maximum(gaussian.deviances(x, data).sum() / usual, 1)

    pulls = shared - ((factors * own[:, None]).sum(2)[..., None] * cross).sum(1)
    steps = jnp.concatenate([pulls @ half.T @ half, half])[:, : real_rows(x.columns).size]
    moves = jax.vmap(from_real_rows, (0, None))(steps.reshape(len(steps), -1, n_sources), x.columns)
    by_tile, by_model = jnp.split(turns(moves, x.columns, to_sensors), [len(pulls)])
    variances = jnp.maximum(variance(by_tile, data.shares), misfit * data.unit * by_model.sum(0))

    relative = x.powers / data.levels[:, None]
    covariances *= relative[:, :, None] * relative[:, None] * data.unit * misfit
    contrast = contrasts(relative * present[:, None], covariances) / n_tiles
    return Errors(variances / (1 - 1 / contrast) ** 2, misfit).only(contrast > chance(n_tiles))


def count_profiles(statistics: Statistics, tiles: Covariances) -> Tally:
    """The rank of the tiles' variation. Chance reaches the edge of Marchenko and Pastur's law, and one more
    is three of its standard deviations."""
    x, rank, count = variation(tiles, centre=True)[0], statistics.live.sum(), (tiles.counts > 0).sum()
    values, size = spectrum(x @ x.T)[0][::-1], rank**2 if statistics.complex else rank * (rank + 1) // 2
    reach = jnp.sqrt(size / count).astype(x.dtype)
    # The least eigenvalue shows how much less correlated samples are worth.
    level = jnp.maximum(values[size - 1] / jnp.maximum(1 - reach, 0.3), 1)
    floor = level * (1 + reach + count.astype(x.dtype) ** -0.5) ** 2
    found, usable = (values > floor).sum(dtype=jnp.int32), statistics.finite & (count > 2) & (rank > 0)
    complete = (found < jnp.minimum(size, count - 1)) | (rank == 1) | ~usable
    return Tally(jnp.where(usable, found, -1), complete, rank, values, floor + 0 * values)
