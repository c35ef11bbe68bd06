"""The signs of a recording that is not an instantaneous mixture."""

import numpy as np

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.sound import peaks
from jaxica._src.sound.tiles import KNEE, Tiles
from jaxica._src.uncertainty.blocks import SIGNIFICANT

COHERENT = 0.01  # tiles of less incoherence hold one sound, or two by accident
REACH = 6.0  # a source accounts for the tiles within this squared distance
_MIN_EXPLAINED = 0.7  # instantaneous speech reaches 0.97 and music 0.85
_MAX_PHASE = np.radians(3)  # a short loop repeats the phases of its overlaps, but they stay under this
_CLEAR = 0.005  # the impurity of a source that is 23 dB above all else


def _explained(tiles: Tiles, columns: np.ndarray) -> float:
    """The share of the coherent tiles that the rows of `columns` account for.

    Coding can turn a masked tile to another real direction, but gives it no phase.
    """
    coherent = tiles.incoherence < COHERENT
    impurity, reach = tiles.impurity[coherent], REACH * tiles.incoherence[coherent]
    off = np.min(1 - (columns @ tiles.direction[coherent].T) ** 2, axis=0) - REACH * tiles.masking[coherent]
    return float(np.sum(impurity + np.maximum(off, 0) < reach) / max(len(off), 1))


def _block_sums(values: np.ndarray, time: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The tiles' `values`, summed into `(blocks of time, groups, ...)`."""
    sums = np.zeros((N_BLOCKS, group.max(initial=0) + 1, *values.shape[1:]))
    np.add.at(sums, (peaks.block_of(time), group), values)
    return sums


def _lasting_phase(tiles: Tiles) -> float:
    """A lower bound on the phase between the channels that lasts, in radians, as an r.m.s. over the bands.

    In an instantaneous mixture, sources that overlap give a tile any phase, and a band none on average. A
    room or a delay gives each band its own, again and again. Products of different blocks measure its square
    without the chance part. The margin comes from the spread of the bands.
    """
    heard = tiles.masking < 1  # which leaves out the bands that hold nothing
    time, band = tiles.time[heard], tiles.band[heard]
    counts = _block_sums(np.ones(len(time)), time, band)
    sums = _block_sums(2 * tiles.lag[heard], time, band)  # between two equal channels, the sine of the phase
    products = np.sum(sums.sum(0) ** 2 - (sums**2).sum(0), axis=1)
    limit = np.quantile(np.abs(products), 0.95)  # hum in two sources has a lasting phase too
    products = products.clip(-limit, limit)
    least = products.sum() - SIGNIFICANT * products.std() * np.sqrt(len(products))
    return float(np.sqrt(max(least, 0) / max(np.sum(counts.sum(0) ** 2 - (counts**2).sum(0)), 1)))


def _has_echoes(tiles: Tiles, columns: np.ndarray) -> bool:
    """Whether any phase lasts, however small.

    A codec shrinks the phases, and above the knee removes them. So only the low bands are asked, for each
    source apart, and in units of what the blocks would give with random signs.
    """
    low = tiles.band < KNEE
    source = np.abs(columns @ tiles.direction[low].T).argmax(0)
    group = np.unique(tiles.band[low] * len(columns) + source, return_inverse=True)[1]
    sums = _block_sums((tiles.lag / np.sqrt(tiles.impurity)[:, None])[low], tiles.time[low], group)
    products = np.einsum("igp,jgp->gij", sums, sums) * (1 - np.eye(N_BLOCKS))
    scores = products.sum((1, 2)) / np.sqrt(2 * np.sum(products**2, (1, 2)) + 1e-30)
    return np.minimum(scores, SIGNIFICANT).sum() > SIGNIFICANT * np.sqrt(len(scores))  # not by hum alone


def misfit(tiles: Tiles, columns: np.ndarray, *, clear_count: bool) -> str:
    """The evidence against an instantaneous mixture with the unit rows of `columns`, if there is any."""
    if (share := _explained(tiles, columns)) < _MIN_EXPLAINED:
        return f"fixed directions explain {share:.0%} of its clearest parts"
    if (phase := _lasting_phase(tiles)) > _MAX_PHASE:
        return f"its channels stay at least {np.degrees(phase):.0f} degrees out of phase"
    spared = (tiles.impurity + tiles.masking)[tiles.band < KNEE]
    if len(spared) and np.quantile(spared, 0.02) > _CLEAR:
        if _has_echoes(tiles, columns):
            return "echoes blur even its clearest parts"
        if not clear_count:  # the coarsest coding leaves no phase at all
            return "even its clearest parts are blurred, and its directions do not stand out"
    return ""
