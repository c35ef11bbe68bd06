"""The signs that two directions are one source, which has another direction at other times or pitches."""

import numpy as np

from jaxica._src.sound import peaks
from jaxica._src.sound.tiles import Tiles

_STRAY = 0.1  # of a source's votes, which may lie outside its own times or bands
_OVERLAP = 0.25  # of two sources' votes, from which they are heard in the same bands
_MOVE = np.radians(20)  # as far as a source turns when one channel's gain is halved
_ABSENT = 0.1  # an entry of a unit column that is 20 dB down


def _shares(tiles: Tiles, columns: np.ndarray, place: np.ndarray) -> np.ndarray:
    """`(columns, places)`: where each of the rows of `columns` has its votes."""
    votes = peaks.votes(columns, tiles.direction, tiles.impurity + tiles.masking).clip(0)
    sums = np.array([np.bincount(place, own) for own in votes * peaks.owned(columns, tiles)])
    return sums / (sums.sum(1, keepdims=True) + 1e-30)


def may_have_moved(tiles: Tiles, columns: np.ndarray) -> bool:
    """Whether one of the rows of `columns` falls silent before a close one begins."""
    heard = _shares(tiles, columns, tiles.time).cumsum(1)
    first, last = ((heard < share * heard[:, -1:]).sum(1) for share in (_STRAY, 1 - _STRAY))
    seen, succeeds = tiles.seen(columns), (last[:, None] < first) & (heard[:, -1:] > 0)
    return bool(np.any(succeeds & (np.abs(seen @ seen.T) > np.cos(_MOVE))))


def _thirds(tiles: Tiles) -> np.ndarray:
    """Of an octave."""
    return (3 * np.log2(tiles.band + 1)).astype(int)


def _bridged(tiles: Tiles, pair: np.ndarray) -> bool:
    """Whether, in some third of an octave, most votes lie in the middle half of the way from one row of
    `pair` to the other."""
    ends = tiles.seen(pair)
    first, second = np.linalg.pinv(ends).T @ tiles.seen(tiles.direction).T
    way = second / (second + first * np.copysign(1, ends[0] @ ends[1]) + 1e-30)
    votes = np.log(peaks.PURE / (tiles.impurity + tiles.masking)).clip(0)
    near, midway = (np.bincount(_thirds(tiles), votes * (np.abs(way - 0.5) < x)) for x in (1, 0.25))
    return bool(np.any(midway > np.maximum(near / 2, peaks.CHANCE)))


def may_differ_in_tone(tiles: Tiles, columns: np.ndarray) -> bool:
    """Whether two rows of `columns` are heard in different bands, as through a filter on one channel.

    That either silences the channel, or leads a source from one direction to the other band by band.
    """
    shares, cut = _shares(tiles, columns, _thirds(tiles)), np.abs(tiles.seen(columns)).min(1) < _ABSENT
    overlaps = np.minimum(shares[:, None], shares).sum(2)
    alone, nearest = (overlaps >= _STRAY).sum(1) == 1, np.abs(columns @ tiles.direction.T).argmax(0)
    return bool(len(columns) > 1 and np.any(cut & alone)) or any(
        _bridged(tiles.where(np.isin(nearest, pair)), columns[pair])
        for pair in np.argwhere(np.triu(overlaps < _OVERLAP, 1))
    )
