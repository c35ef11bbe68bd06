"""One peak among the tiles' directions: where it is, and how well that is known.

A tile's direction is off by about the square root of its impurity, so every distance is in those units: pure
tiles tell close sources apart, and mixed ones still count as evidence.
"""

import numpy as np

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.precision import own_settings
from jaxica._src.sound.tiles import Tiles
from jaxica._src.uncertainty import blocks

PURE = 0.1  # tiles of more impurity are ignored
CHANCE = 10.0  # the votes that stray tiles can give a direction
_SHARED = 2.0  # a tile within this squared distance of two columns measures neither
CANDIDATES, _VOTERS = 400, 4096


def distance(columns: np.ndarray, direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    """The squared sine of the angle between each row of `columns` and each tile, over the tile's impurity."""
    return (1 - (columns @ direction.T) ** 2) / impurity


def votes(columns: np.ndarray, direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    return np.log(PURE / impurity) * np.exp(-2 * distance(columns, direction, impurity))


def lasting(votes: np.ndarray, place: np.ndarray) -> float:
    """The sum of the votes outside their two best places: a click has a direction too, but only once."""
    return float(np.sort(np.bincount(place, votes))[:-2].sum())


def _climbed(column: np.ndarray, direction: np.ndarray, impurity: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Mean shift from `column` to the top of its peak, among the tiles of each row of `kept`."""
    near = impurity[distance(column, direction, impurity) < 1]
    # Other sources bias a tile in proportion to its impurity, hence the square. The offset keeps any single
    # tile from outweighing the rest.
    trust = kept / (impurity + (np.quantile(near, 0.02) if len(near) else PURE)) ** 2
    columns = np.tile(column, (len(kept), 1))
    for _ in range(10):
        weight = trust * np.exp(-2 * distance(columns, direction, impurity))
        columns = (weight * (columns @ direction.T)) @ direction + 1e-30 * columns  # no tile, no move
        columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return columns


def highest(direction: np.ndarray, impurity: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The direction with the most weighted votes from tiles sorted by impurity."""
    voters = direction[:_VOTERS], impurity[:_VOTERS]
    candidates = direction[np.unique(np.geomspace(1, len(voters[0]), CANDIDATES).astype(int)) - 1]
    best = candidates[np.argmax(votes(candidates, *voters) @ weight[:_VOTERS])]
    return _climbed(best, direction, impurity, weight[None])[0]


def owned(columns: np.ndarray, tiles: Tiles) -> np.ndarray:
    """`(columns, tiles)`: the tiles that are nearest to each row of `columns` and far from the other rows.

    The tiles of a loud neighbour would draw a faint source towards it.
    """
    distances = distance(columns, tiles.direction, tiles.impurity)
    nearest = distances.argmin(0) == np.arange(len(columns))[:, None]
    return nearest & (np.where(nearest, np.inf, distances).min(0) > _SHARED)


def _purest(own: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    pure = np.flatnonzero(own & (impurity < PURE))
    return pure[np.argsort(impurity[pure])[:_VOTERS]]


def sharpened(columns: np.ndarray, tiles: Tiles) -> np.ndarray:
    """Each row of `columns` at the top of its peak, with no allowance for masking."""
    tops = []
    for column, mine in zip(columns, owned(columns, tiles), strict=True):
        own = _purest(mine, tiles.impurity)
        tops.append(_climbed(column, tiles.direction[own], tiles.impurity[own], np.ones((1, len(own))))[0])
    return np.array(tops)


def block_of(place: np.ndarray) -> np.ndarray:
    """Which of `N_BLOCKS` contiguous blocks of times or bands, of about equal size, holds each tile."""
    return np.searchsorted(np.sort(place), place) * N_BLOCKS // max(len(place), 1)


def _jackknifed(
    column: np.ndarray, tiles: Tiles, impurity: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, float]:
    """The peak as a unit column of the channels, and its mean squared error.

    Leaving out each block of time shows chance. Leaving out each block of bands shows the pull of other
    sources and of coding, which lasts but differs with frequency.
    """
    own = _purest(own, impurity)
    kept = [block_of(place[own]) != np.arange(N_BLOCKS)[:, None] for place in (tiles.time, tiles.band)]
    found = _climbed(column, tiles.direction[own], impurity[own], np.vstack([np.ones(len(own)), *kept]))
    found = tiles.seen(found)
    shares = 1 - np.sum(kept, axis=2) / max(len(own), 1)
    if shares.max() == 1:
        return found[0], np.inf
    squares = (1 - shares) ** 2 * np.sum((found[1:] - found[0]) ** 2, axis=1).reshape(shares.shape)
    return found[0], sum(map(float, map(own_settings(blocks.variance), squares, shares)))


def measured(column: np.ndarray, tiles: Tiles, own: np.ndarray) -> tuple[np.ndarray, float]:
    """The column of the channels that the `own` tiles give, and its root-mean-square error in radians.

    Masked tiles sharpen the column of a lossless recording and bias that of a coded one. They are used only
    if they agree with the others. How far the two columns differ shows that bias, which is in every block.
    """
    wary, variance = _jackknifed(column, tiles, tiles.impurity + tiles.masking, own)
    sharp, sharp_variance = _jackknifed(column, tiles, tiles.impurity, own)
    squared_bias = np.sum((sharp - wary) ** 2)
    if sharp_variance < variance and squared_bias < blocks.SIGNIFICANT**2 * variance:
        return sharp, np.arctan(np.sqrt(sharp_variance + squared_bias))
    return wary, np.arctan(np.sqrt(variance + squared_bias))
