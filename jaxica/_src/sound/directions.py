"""The columns of the mixing matrix, as the directions at which the purest tiles gather.

A tile's direction is off by about the square root of its impurity, so every distance is in those units: pure
tiles tell close sources apart, and mixed ones still count as evidence.
"""

from typing import NamedTuple

import numpy as np

from jaxica._src.sound.tiles import Tiles

MAX_SOURCES = 32
_PURE = 0.1  # tiles of more impurity are ignored
_COHERENT = 0.01  # tiles of less incoherence hold one sound, or two by accident
_REACH = 6.0  # a source accounts for the tiles within this squared distance
_CHANCE = 12.0  # the votes that stray tiles can give a direction
_CANDIDATES, _VOTERS = 400, 4096


class Directions(NamedTuple):
    mixing: np.ndarray  # (channels, peaks), unit columns, the best supported first
    support: np.ndarray  # in units of what chance can give: above 1 for a source
    n_sources: int
    fit: float  # the share of the coherent tiles that the sources account for


def _distance(columns: np.ndarray, direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    """The squared sine of the angle between each row of `columns` and each tile, over the tile's impurity."""
    return (1 - (columns @ direction.T) ** 2) / impurity


def _votes(columns: np.ndarray, direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    return np.log(_PURE / impurity) * np.exp(-2 * _distance(columns, direction, impurity))


def _highest_peak(direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    """The direction with the most votes from tiles sorted by impurity, sharpened by mean shift."""
    voters = direction[:_VOTERS], impurity[:_VOTERS]
    candidates = direction[np.unique(np.geomspace(1, len(voters[0]), _CANDIDATES).astype(int)) - 1]
    column = candidates[_votes(candidates, *voters).sum(1).argmax()]
    # Other sources bias a tile in proportion to its impurity, hence the square. The offset keeps any single
    # tile from outweighing the rest.
    variance = impurity + np.quantile(impurity[_distance(column, direction, impurity) < 1], 0.02)
    for _ in range(10):
        weight = np.exp(-2 * _distance(column, direction, impurity)) / variance**2
        column = (weight * (direction @ column)) @ direction
        column /= np.linalg.norm(column)
    return column


def find(tiles: Tiles, at_least: int) -> Directions:
    """Take peaks one by one, each with its tiles, until there are `at_least` and only chance ones remain."""
    coherent = tiles.incoherence < _COHERENT
    # Two sources that sound alike in a tile mimic a third. Their phases seldom agree, so the coherent tiles
    # without a real direction tell how often that happens.
    accidents = np.sum(coherent & (tiles.impurity > 4 * tiles.incoherence))
    free = np.argsort(tiles.impurity)[: np.sum(tiles.impurity < _PURE)]
    columns: list[np.ndarray] = []
    scores: list[float] = []
    chance, misses = _CHANCE, 0
    while len(free) and len(columns) < MAX_SOURCES and (misses < 3 or len(columns) < at_least):
        direction, impurity = tiles.direction[free], tiles.impurity[free]
        columns.append(_highest_peak(direction, impurity))
        by_time = np.bincount(tiles.time[free], _votes(columns[-1], direction, impurity))
        scores.append(np.sort(by_time)[:-2].sum())  # a click or a cut has a direction too, but only once
        chance = _CHANCE + min(0.5 * accidents, 0.1 * max(scores))
        misses += scores[-1] < chance
        free = free[_distance(columns[-1], direction, impurity) > _REACH]
    for spare in np.random.default_rng(0).normal(size=(at_least, len(tiles.basis)))[len(columns) :]:
        columns.append(spare / np.linalg.norm(spare))  # the tiles ran out
        scores.append(0)

    order = np.argsort(-np.array(scores), stable=True)
    peaks, support = np.array(columns)[order], np.array(scores)[order] / chance
    count = int(np.sum(support > 1))
    sources = peaks[: max(at_least, count)]
    off = np.min(1 - (sources @ tiles.direction[coherent].T) ** 2, axis=0) + tiles.impurity[coherent]
    fit = np.sum(off < _REACH * tiles.incoherence[coherent]) / max(len(off), 1)
    mixing = tiles.basis @ peaks.T
    return Directions(mixing / np.linalg.norm(mixing, axis=0), support, count, float(fit))
