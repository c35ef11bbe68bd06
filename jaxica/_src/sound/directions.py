"""The columns of the mixing matrix, as the directions at which the purest tiles gather.

Lossy coding makes pure tiles in false directions, by dropping or merging channels where that is not heard. So
in the search, a tile's masking counts as impurity.
"""

from typing import NamedTuple

import numpy as np

from jaxica._src.sound import fit, leftover, peaks, twins
from jaxica._src.sound.recording import FRAME_SECONDS
from jaxica._src.sound.tiles import KNEE, Tiles

MAX_SOURCES = 32
MARGINAL = 2  # a peak within this factor of chance, either way, does not overrule the caller
_GAP = 10  # between the support of the weakest source and that of the next peak
_WEAK = MARGINAL**2  # a source of less support must pass both the search and the check
_CROWD = 3  # sources for each channel, from which one may never be heard alone
_BRIEF = 3  # seconds of sound, under which a talker often pauses or is covered throughout
_FADE = 10.0  # the squared distance over which a peak's claim on a tile fades
_SHOULDER, _SPILL = np.radians(3), 0.05  # a codec's coarse panning spills this share of a peak's votes so far
_ARTEFACTS = {  # these mark the directions that may be false
    leftover.may_be_merged: "one direction is heard only in the treble, where lossy coding merges sources",
    leftover.may_be_split: "two directions are so close that lossy coding may have made them from one",
}
_DOUBTS = {  # and these only weigh against a count that the caller has not given
    twins.may_have_moved: "a source begins as a close one ends, as after a move or a step in a gain",
    twins.may_differ_in_tone: "two directions lie in different bands, as if the channels differed in tone",
    leftover.has_trace: "there is a trace of one more source, which is faint or seldom heard alone",
}


class Directions(NamedTuple):
    mixing: np.ndarray  # (channels, sources found or asked for), unit columns, the best supported first
    errors: np.ndarray  # of those columns, in radians: a right angle where there is no estimate
    support: np.ndarray  # of every peak, in units of what chance can give: above 1 for a source
    n_sources: int
    doubt: str  # the evidence against that count, if any
    misfit: str  # the evidence against an instantaneous mixture, if any


def _accidents(tiles: Tiles) -> np.ndarray:
    """The votes in each band that two sources may have given a third direction, by sounding alike.

    Their phases seldom agree, so the coherent tiles without a real direction tell how often that happens.
    """
    impurity, incoherence = tiles.impurity + tiles.masking, tiles.incoherence + tiles.masking
    accidental = (incoherence < fit.COHERENT) & (impurity > 4 * incoherence)
    return np.bincount(tiles.band, accidental * np.log(peaks.PURE / incoherence))


def _search(tiles: Tiles, at_least: int) -> tuple[np.ndarray, np.ndarray]:
    """Take peaks one by one, each with its tiles, until there are `at_least` and only chance ones remain."""
    impurities, accidents = tiles.impurity + tiles.masking, _accidents(tiles)
    free = np.argsort(impurities)[: np.sum(impurities < peaks.PURE)]
    unclaimed = np.ones(len(free))
    columns: list[np.ndarray] = []
    scores: list[float] = []
    misses = 0
    while len(free) and len(columns) < MAX_SOURCES and (misses < 3 or len(columns) < at_least):
        direction, impurity, band = tiles.direction[free], impurities[free], tiles.band[free]
        columns.append(peaks.highest(direction, impurity, unclaimed))
        votes = unclaimed * peaks.votes(columns[-1], direction, impurity)
        votes[band > KNEE] /= 2  # where a codec makes most of its strays
        votes *= np.maximum(1 - accidents[band] / (np.bincount(band, votes)[band] + 1e-30), 0)
        scores.append(peaks.lasting(votes, tiles.time[free]))
        misses += scores[-1] < peaks.CHANCE
        # A mixture of two sources lies within a distance of 1 from one of them.
        unclaimed = np.minimum(unclaimed, (peaks.distance(columns[-1], direction, impurity) - 1) / _FADE)
        free, unclaimed = free[unclaimed > 0], unclaimed[unclaimed > 0]
    for spare in np.random.default_rng(0).normal(size=(at_least, len(tiles.basis)))[len(columns) :]:
        columns.append(spare / np.linalg.norm(spare))  # the tiles ran out
        scores.append(0)
    seen = tiles.seen(np.array(columns))
    apart = 1 - (seen @ seen.T) ** 2 + np.diag(np.full(len(seen), np.inf))
    spilt = _SPILL * np.max(scores / (1 + apart / _SHOULDER**2), axis=1)
    support = scores / np.maximum(peaks.CHANCE, spilt)
    order = np.argsort(-support, stable=True)
    return np.array(columns)[order], support[order]


def _count(support: np.ndarray, n_channels: int) -> tuple[int, bool]:
    """The number of sources, and whether a gap in the sorted `support` confirms it.

    Strays come in numbers, so a marginal peak is taken for a source only if it stands alone. In a crowd the
    peaks trail off and some hide behind others, so all must be strong.
    """
    sure, likely = (int(np.sum(support > bar)) for bar in (MARGINAL, 1))
    weakest, marginal, stray = np.r_[0, support, 0, 0][sure : sure + 3]
    if likely >= _CROWD * n_channels and support[likely - 1] < _GAP * MARGINAL:
        return likely, False
    if marginal > max(_GAP * stray, 1 / MARGINAL):
        return likely, likely > sure
    return (sure, True) if weakest > _GAP * marginal else (likely, False)


def _checked(tiles: Tiles, found: np.ndarray, support: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """The peaks and their support, with a missed source or without a false one, and any doubt about that."""
    count, clear = _count(support, len(tiles.basis))
    if not 1 <= count < MAX_SOURCES - leftover.TRIES:
        return found, support, ""
    columns, added = leftover.completed(tiles, found[:count])
    doubt = ""
    if added:
        # The search may have seen the same peaks, and taken them for chance.
        same = [count + np.abs(found[count:] @ c).argmax() for c in columns[count:] if len(found) > count]
        rest = np.setdiff1d(np.arange(count, len(found)), same)
        found, support = np.vstack([columns, found[rest]]), np.r_[support[:count], added, support[rest]]
        if min(added) < _WEAK:
            doubt = "a source that is faint, or close to a louder one, is heard too little to be sure of"
    elif clear and count > 1 and (weakest := support[count - 1]) < max(_WEAK, support[0] / _GAP):
        coded = leftover.has_strays(tiles, columns)
        confirmed = leftover.support(columns[-1], columns[:-1], tiles.blurred() if coded else tiles)
        if confirmed < MARGINAL or (coded and weakest < MARGINAL):
            support = np.r_[support[: count - 1], min(weakest, confirmed), support[count:]]
            doubt = (
                "one direction may be a faint source, a hum that two share, or an artefact of lossy coding"
            )
    for test, words in _ARTEFACTS.items():
        if not doubt and len(false := np.flatnonzero(test(tiles, columns))):
            support[false], doubt = np.minimum(support[false], MARGINAL), words
    order = np.argsort(-support, stable=True)
    return found[order], support[order], doubt


def find(tiles: Tiles, asked: int | None) -> Directions:
    at_least = asked or 1
    found, support, doubt = _checked(tiles, *_search(tiles, at_least))
    count, clear = _count(support, len(tiles.basis))
    if not (clear or doubt):
        doubt = "the weakest source hardly stands out from what is left, as in a crowd or after coarse coding"
    heard = len(np.unique(tiles.time[tiles.impurity < peaks.PURE])) + 2  # frames, with one at each end
    if FRAME_SECONDS * heard < _BRIEF:
        doubt = f"in under {_BRIEF} s of sound, a source may never be heard alone"
    if asked is None and count and not doubt:
        doubt = next((words for test, words in _DOUBTS.items() if test(tiles, found[:count])), "")
    found = found[: max(at_least, count)]
    owned = peaks.owned(found, tiles)
    measured = [peaks.measured(peak, tiles, own) for peak, own in zip(found, owned, strict=True)]
    columns, errors = zip(*measured, strict=True)
    mixing = np.stack(columns, 1)
    white = np.linalg.solve(tiles.basis, mixing)
    misfit = fit.misfit(tiles, (white / np.linalg.norm(white, axis=0)).T, clear_count=clear)
    # Blocks cannot show the bias of a wrong model.
    known = (support[: len(found)] > 1 / MARGINAL) & (not misfit)
    return Directions(mixing, np.where(known, errors, np.pi / 2), support, count, doubt, misfit)
