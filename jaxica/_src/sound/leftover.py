"""The check of a finished count, on the tiles that its columns leave unexplained.

Independent sources overlap with any phase. So when the count is complete, as many tiles miss the columns by
a phase as by a real angle. A missed source adds to the real ones at one direction, and a codec adds to them
all over. This needs no allowance for masking, which hides faint and close sources from the search.
"""

import numpy as np

from jaxica._src.sound import peaks
from jaxica._src.sound.tiles import KNEE, Tiles, principal
from jaxica._src.uncertainty.blocks import SIGNIFICANT

TRIES = 3
_OFF = 4.0  # the squared distance from which a tile misses a column
_AXES = np.radians([0, 45, 90, 135])  # where a codec puts a tile by dropping left, right, mid or side
_RESOLUTION = np.radians(1.5)  # a peak so close to an axis or a source is a sign of coding
_REACH, _CAUTION = 0.1, 5  # within the angle of an error 20 dB down, a peak needs so many times the votes
_PHASELESS = 10  # times fewer strays with a phase, where a codec has kept only the direction
_RUMBLE = 2  # bands under 110 Hz, whose hum and noise several sources may share
_TRACE = np.log(peaks.PURE / 0.01) / peaks.CHANCE  # the support of one tile that is 20 dB above all else


def _unclaimed(known: np.ndarray, direction: np.ndarray, impurity: np.ndarray) -> np.ndarray:
    return np.clip((peaks.distance(known, direction, impurity).min(0) - 1) / _OFF, 0, 1)


def _pure(tiles: Tiles) -> tuple[np.ndarray, np.ndarray]:
    """The direction and impurity of the tiles that have a vote, the purest first."""
    pure = np.argsort(tiles.impurity)[: np.sum(tiles.impurity < peaks.PURE)]
    return tiles.direction[pure], tiles.impurity[pure]


def _score(column: np.ndarray, known: np.ndarray, tiles: Tiles, turn: np.ndarray) -> float:
    """The unclaimed votes for `column` that recur in time and in frequency, in the sound times `turn`."""
    # To save time: only a tile with three quarters of its power along the column has a vote to give.
    surplus = turn.T @ (np.outer(column, column) - 0.75 * np.eye(len(column))) @ turn.conj()
    near = np.tensordot(tiles.covariance, surplus).real > 0
    turned = np.einsum("ij,tjk,lk->til", turn, tiles.covariance[near], turn.conj(), optimize=True)
    direction, impurity = principal(turned.real)
    votes = peaks.votes(column, direction, impurity).clip(0) * _unclaimed(known, direction, impurity)
    return min(peaks.lasting(votes, place[near]) for place in (tiles.time, tiles.band))


def support(column: np.ndarray, known: np.ndarray, tiles: Tiles) -> float:
    """The score of `column` over twice what the rows of `known` give it by accident, in units of chance.

    Two sources imitate a third when they happen to be in phase. Turning the phase of one by a right angle
    leaves as many such accidents, and nothing of a real source.
    """
    same = np.eye(len(column))
    score = _score(column, known, tiles, same)
    if len(known) > 1:
        nearest = np.abs(known @ column).argmax()
        pairs = np.array([[known[nearest], other] for other in np.delete(known, nearest, 0)]).mT
        unmixers = np.linalg.pinv(pairs)
        effort = np.abs(unmixers @ column).sum(1)
        miss = np.linalg.norm(pairs @ unmixers @ column - column, axis=1)
        best = np.argmin(effort + miss / np.sqrt(peaks.PURE))
        one = np.outer(pairs[best, :, 1], unmixers[best, 1])
        score -= sum(_score(column, known, tiles, same + (phase - 1) * one) for phase in (1j, -1j))
    return max(score, 0) / peaks.CHANCE


def has_strays(tiles: Tiles, columns: np.ndarray, times: float = 1) -> bool:
    """Whether so many `times` more tiles miss the rows of `columns` by a real angle than by a phase."""
    angle = np.min(1 - (columns @ tiles.direction.T) ** 2, axis=0)
    phase = tiles.impurity - tiles.incoherence
    by_angle = peaks.lasting(angle > _OFF * (tiles.incoherence + phase), tiles.time)
    by_phase = peaks.lasting(phase > _OFF * (tiles.incoherence + angle), tiles.time)
    return bool(by_angle - times * by_phase > SIGNIFICANT * np.sqrt(by_angle + by_phase))


def _clearance(column: np.ndarray, known: np.ndarray, tiles: Tiles) -> float:
    """The angle from `column` to the nearest source or stereo axis, where a codec leaves most strays."""
    seen = tiles.seen(np.vstack([column, known]))
    if len(column) == 2:
        seen = np.vstack([seen, np.stack([np.cos(_AXES), np.sin(_AXES)], 1)])
    return float(np.arccos(min(np.abs(seen[1:] @ seen[0]).max(), 1)))


def completed(tiles: Tiles, known: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The rows of `known` and then the sources that they miss, with the support of those.

    None is added unless that leaves no strays: among those of a codec, a peak proves nothing.
    """
    direction, impurity = _pure(tiles)
    columns = peaks.sharpened(known, tiles)
    rejected: list[np.ndarray] = []
    supports: list[float] = []
    for _ in range(TRIES):
        tried = np.vstack([columns, *rejected])
        weight = _unclaimed(tried, direction, impurity)
        if not (free := weight > 0).any():
            break
        column = peaks.highest(direction[free], impurity[free], weight[free])
        if (evidence := support(column, columns, tiles)) <= 1:
            rejected.append(column)
        elif (clearance := _clearance(column, columns, tiles)) < _RESOLUTION:
            return known, []
        else:
            columns = peaks.sharpened(np.vstack([columns, column]), tiles)
            supports.append(evidence / _CAUTION if clearance < _REACH else evidence)
    return (columns, supports) if supports and not has_strays(tiles, columns) else (known, [])


def _spared(tiles: Tiles) -> Tiles:
    """Where a codec makes few strays: between rumble and the knee, with the allowance for masking."""
    return tiles.where((tiles.band >= _RUMBLE) & (tiles.band < KNEE)).blurred()


def may_be_merged(tiles: Tiles, columns: np.ndarray) -> np.ndarray:
    """Which rows of `columns` a codec may have made, by giving two sources' high bands one direction."""
    merged = np.zeros(len(columns), bool)
    if len(columns) > 2 and has_strays(tiles.where(tiles.band >= KNEE), columns, _PHASELESS):
        seen, low = tiles.seen(columns), _spared(tiles)
        cosines = np.abs(seen @ seen.T)
        for r, own in enumerate(cosines):
            between = (np.minimum.outer(own, own) > cosines + 1e-9).any()
            merged[r] = between and support(columns[r], np.delete(columns, r, 0), low) <= 1
    return merged


def may_be_split(tiles: Tiles, columns: np.ndarray) -> np.ndarray:
    """Which rows of `columns` a codec may have made, by rounding the direction of an earlier one two ways."""
    seen = tiles.seen(columns)
    close = np.tril(np.abs(seen @ seen.T) > np.cos(_REACH), -1).any(1)
    return close & (close.any() and has_strays(tiles, columns))


def _traced(tiles: Tiles, known: np.ndarray) -> bool:
    direction, impurity = _pure(tiles)
    clear = np.abs(tiles.seen(known) @ tiles.seen(direction).T).max(0) < np.cos(_REACH)
    direction, impurity = direction[clear], impurity[clear]
    candidates, weight = direction[: peaks.CANDIDATES], _unclaimed(known, direction, impurity)
    votes = peaks.votes(candidates, direction, impurity)
    for _ in range(2 * len(known) if len(candidates) else 0):  # each source has two sides
        best = candidates[np.argmax(votes @ weight)]
        if support(best, known, tiles) > _TRACE:
            return True
        weight *= _unclaimed(best[None], direction, impurity)
    return False


def has_trace(tiles: Tiles, known: np.ndarray) -> bool:
    """Whether any other direction has votes beyond accident, clear of the sources' shoulders.

    A source that is too faint to be measured still leaves such a trace. Where no strays show a codec, the
    treble and the masked tiles can be believed too.
    """
    return _traced(_spared(tiles), known) or (not has_strays(tiles, known) and _traced(tiles, known))
