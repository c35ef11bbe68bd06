"""The columns of the mixing matrix, as the directions at which the purest tiles gather.

Lossy coding makes pure tiles in false directions, by dropping or merging channels where that is not heard. So
in the search, a tile's masking counts as impurity.
"""

from typing import NamedTuple

import numpy as np

from jaxica._src.sound import fit, peaks
from jaxica._src.sound.tiles import Tiles

MAX_SOURCES = 32
MARGINAL = 2  # a peak within this factor of chance, either way, does not overrule the caller
_CHANCE = 12.0  # the votes that stray tiles can give a direction
_SHOULDER, _SPILL = np.radians(3), 0.02  # a codec's coarse panning spills this share of a peak's votes so far


class Directions(NamedTuple):
    mixing: np.ndarray  # (channels, sources found or asked for), unit columns, the best supported first
    errors: np.ndarray  # of those columns, in radians: a right angle where there is no estimate
    support: np.ndarray  # of every peak, in units of what chance can give: above 1 for a source
    n_sources: int
    misfit: str  # the evidence against an instantaneous mixture, if any


def _search(tiles: Tiles, at_least: int) -> tuple[np.ndarray, np.ndarray]:
    """Take peaks one by one, each with its tiles, until there are `at_least` and only chance ones remain."""
    impurities, incoherence = tiles.impurity + tiles.masking, tiles.incoherence + tiles.masking
    # Two sources that sound alike in a tile mimic a third. Their phases seldom agree, so the coherent tiles
    # without a real direction tell how often that happens.
    accidents = np.sum((incoherence < fit.COHERENT) & (impurities > 4 * incoherence))
    free = np.argsort(impurities)[: np.sum(impurities < peaks.PURE)]
    columns: list[np.ndarray] = []
    scores: list[float] = []
    chance, misses = _CHANCE, 0
    while len(free) and len(columns) < MAX_SOURCES and (misses < 3 or len(columns) < at_least):
        direction, impurity = tiles.direction[free], impurities[free]
        columns.append(peaks.highest(direction, impurity))
        by_time = np.bincount(tiles.time[free], peaks.votes(columns[-1], direction, impurity))
        scores.append(np.sort(by_time)[:-2].sum())  # a click or a cut has a direction too, but only once
        chance = _CHANCE + min(0.5 * accidents, 0.1 * max(scores))
        misses += scores[-1] < chance
        free = free[peaks.distance(columns[-1], direction, impurity) > fit.REACH]
    for spare in np.random.default_rng(0).normal(size=(at_least, len(tiles.basis)))[len(columns) :]:
        columns.append(spare / np.linalg.norm(spare))  # the tiles ran out
        scores.append(0)
    seen = np.array(columns) @ tiles.basis.T
    seen /= np.linalg.norm(seen, axis=1, keepdims=True)
    beside = np.abs(seen @ seen.T - np.eye(len(seen))) > np.cos(_SHOULDER)
    spilt = _SPILL * np.max(beside * scores, axis=1)
    support = scores / np.maximum(chance, spilt)
    order = np.argsort(-support, stable=True)
    return np.array(columns)[order], support[order]


def find(tiles: Tiles, at_least: int) -> Directions:
    found, support = _search(tiles, at_least)
    count = int(np.sum(support > 1))
    found = found[: max(at_least, count)]
    nearest = np.abs(found @ tiles.direction.T).argmax(0)
    measured = [peaks.measured(peak, tiles, nearest == r) for r, peak in enumerate(found)]
    columns, errors = zip(*measured, strict=True)
    mixing = np.stack(columns, 1)
    white = np.linalg.solve(tiles.basis, mixing)
    misfit = fit.misfit(tiles, (white / np.linalg.norm(white, axis=0)).T)
    # Blocks cannot show the bias of a wrong model.
    known = (support[: len(found)] > 1 / MARGINAL) & (not misfit)
    return Directions(mixing, np.where(known, errors, np.pi / 2), support, count, misfit)
