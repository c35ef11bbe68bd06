"""The covariances of tiles: stretches of time, each cut into bands of frequency."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.samples import split
from jaxica._src.numerics.linalg import add_diagonal, nonzero, product, squared
from jaxica._src.statistics.hermitian import lift, pack
from jaxica._src.types import Flag, Quartic, Samples

_SILENT = 1e-7  # of the recording's power
_CELL = 16  # samples, over which an amplitude may double


class Tiles(NamedTuple):
    """A recording as so many equal `stretches` of time, each cut into so many `bands` of frequency."""

    stretches: int
    bands: int


type Tiled = Inexact[Array, "K J m"]


class Covariances(NamedTuple):
    matrices: Inexact[Array, "K J J"]
    counts: Float[Array, " K"]
    """The samples that each is worth."""


def tiles_for(statistics: str | tuple[int, int], n_samples: int, n_sensors: int, n_sources: int) -> Tiles:
    """More tiles resolve more, and more samples in each are steadier, so by default the two grow alike."""
    most = max(n_samples // (2 * n_sensors), 1)
    if not isinstance(statistics, str):
        return Tiles(max(min(statistics[0], most // statistics[1]), 1), min(statistics[1], most))
    count = min(max(min(round(math.sqrt(n_samples / 2)), 1000), 2 * n_sources), most)
    return Tiles(1, count) if statistics == "spectra" else Tiles(count, 1)


def _tiled(x: Inexact[Array, "stretches J n"], tiles: Tiles) -> Tiled:
    return split(x, tiles.bands).swapaxes(0, 1).reshape(math.prod(tiles), x.shape[1], -1)


def _transformed(x: Inexact[Array, "stretches J n"], tiles: Tiles) -> Array:
    return x if tiles.bands == 1 else (jnp.fft.fft if jnp.iscomplexobj(x) else jnp.fft.rfft)(x, norm="ortho")


def filtered(filters: Inexact[Array, "K R J"], z: Samples, tiles: Tiles) -> Inexact[Array, "R T"]:
    """`z` through each tile's own matrix."""
    stretches = split(z, tiles.stretches)
    x = _transformed(stretches, tiles)
    s = product(filters, _tiled(x, tiles)).reshape(*tiles, filters.shape[1], -1)
    s = s.transpose(2, 0, 1, 3).reshape(filters.shape[1], tiles.stretches, -1)[..., : x.shape[-1]]
    if tiles.bands > 1:
        s = (jnp.fft.ifft if jnp.iscomplexobj(z) else jnp.fft.irfft)(s, stretches.shape[-1], norm="ortho")
    return s.reshape(len(s), -1)[:, : z.shape[-1]]


def _eased(x: Inexact[Array, "stretches J n"]) -> Array:
    """With every sudden onset, the stretch's own included, turned into a gradual one. An onset spreads all
    the sources over all frequencies in step, where the model takes them for unrelated."""
    length = x.shape[2]
    cells = jnp.pad(x, [(0, 0), (0, 0), (0, -length % _CELL)]).reshape(*x.shape[:2], -1, _CELL)
    power = squared(cells).mean((1, 3))
    level = jnp.log2(power + 1e-5 * power.max(1, keepdims=True) + _SILENT) / 2
    ramp = jnp.arange(level.shape[1], dtype=level.dtype)
    cut = ramp + jnp.minimum(lax.cummin(level - ramp, 1), level.min(1, keepdims=True)) - level
    cut = jnp.pad(cut, [(0, 0), (1, 1)], mode="edge")
    edges, along = jnp.minimum(cut[:, 1:], cut[:, :-1])[..., None], jnp.arange(_CELL, dtype=cut.dtype) / _CELL
    gain = jnp.exp2(edges[:, :-1] * (1 - along) + edges[:, 1:] * along)
    return x * gain.reshape(len(x), 1, -1)[..., :length]


def tile_covariances(z: Samples, used: Array, tiles: Tiles) -> Covariances:
    """Of whitened samples. Each stretch loses its own mean, and with it any slow drift."""
    present = split(used, tiles.stretches)[:, None].astype(z.real.dtype)
    x, lengths = split(z, tiles.stretches) * present, present.sum(2, keepdims=True)
    x = (x - x.sum(2, keepdims=True) / nonzero(lengths)) * present
    x = _transformed(_eased(x) if tiles.bands > 1 else x, tiles)
    widths = _tiled(jnp.ones_like(x[:, :1].real), tiles).sum((1, 2))
    counts = jnp.repeat(jnp.maximum(lengths.ravel() - 1, 0), tiles.bands) * widths / x.shape[2]
    tiled = _tiled(x, tiles)
    if not jnp.iscomplexobj(z) and tiles.bands > 1:
        tiled = jnp.concatenate([tiled.real, tiled.imag], 2)
    matrices = tiled @ tiled.conj().mT / nonzero(counts * x.shape[2] / present.shape[2])[:, None, None]
    empty = (jnp.trace(matrices, axis1=1, axis2=2).real < _SILENT) | (counts < len(z))
    return Covariances(matrices, jnp.where(empty, 0, counts))


def variation(tiles: Covariances, *, centre: Flag | bool) -> tuple[Float[Array, "N K"], Quartic]:
    """The tiles, less their mean if so asked, in coordinates where chance has a variance of 1 / K; and the
    way back to Hermitian ones. Loud tiles hold the least noise, and quiet ones the weak sources."""
    matrices, counts = tiles
    weights = (counts > 0) / (jnp.trace(matrices, axis1=1, axis2=2).real + _SILENT)
    packed, shares = pack(jnp.moveaxis(matrices, 0, -1)), weights * counts
    packed -= centre * (packed @ shares / nonzero(shares.sum()))[:, None]
    chance = jnp.tensordot(weights * (2 - jnp.iscomplexobj(matrices)), jax.vmap(lift)(matrices), 1)
    chance = add_diagonal(chance, 1e-6 * chance.diagonal().max() + _SILENT)
    half = inverse_factor(chance)
    return half @ packed * jnp.sqrt(shares), chance @ half.T
