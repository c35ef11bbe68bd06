"""From a recording to its sources, and the verdict on them."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxica._src.numerics.matching import anchors
from jaxica._src.result.status import Wording
from jaxica._src.sound import directions, recording, tiles, wiener


class Separation(NamedTuple):
    """What `separate` found. `mixing @ sources` approximates the centred recording."""

    sources: np.ndarray
    """`(R, samples)`, in the recording's units."""
    mixing: np.ndarray
    """`(channels, R)`: unit columns, each with its largest entry positive, by falling first entry."""
    ok: bool
    """Whether the recording is an instantaneous mixture of R sources."""
    advice: str
    """What is wrong and what to do about it; empty when `ok`."""


def separate_sound(
    y: ArrayLike, n_sources: int | None, sample_rate: float, words: Wording
) -> tuple[Separation, np.ndarray]:
    """The result, and its columns' errors in radians. `None` counts the sources."""
    if n_sources is not None and not 1 <= n_sources <= directions.MAX_SOURCES:
        raise ValueError(f'n_sources must be from 1 to {directions.MAX_SOURCES} or "auto", not {n_sources}.')
    sound = recording.read(y, sample_rate)
    found = directions.find(tiles.measure(sound), n_sources)
    asked = n_sources or max(found.n_sources, 1)
    mixing = found.mixing[:, :asked]
    mixing = mixing * np.sign(anchors(mixing, 1))
    order = np.lexsort(-mixing[::-1])
    mixing, errors = mixing[:, order], found.errors[order]
    sources, advice = wiener.extract(sound, mixing), _advice(found, n_sources, sound.clipped, words)
    return Separation(sources, mixing.astype(sources.dtype), not advice, advice), errors


def _advice(found: directions.Directions, asked: int | None, clipped: float, words: Wording) -> str:
    count = found.n_sources
    recount = f'{words.option("n_sources", count)} or "auto"'
    if count == 0:
        advice = (
            "No direction stands out, so the recording does not fit an instantaneous mixture of sound: it is "
            f"reverberant, noisy or too short. For steady signals, use {words.steady_signals}."
        )
    elif found.misfit:
        advice = (
            f"The recording does not fit an instantaneous mixture: {found.misfit}. A reverberant room or "
            "delays between the channels do this, and need a convolutive method. Less than a second of sound "
            "can look the same."
        )
    elif asked is None:
        if not found.doubt:
            return ""
        advice = (
            f"The count of {count} is in doubt: {found.doubt}. Pass the number of sources if you know it, or "
            "a longer recording."
        )
    elif found.support[asked - 1] <= 1 / directions.MARGINAL:
        advice = (
            f"Found fewer sources than asked, {count} of {asked}: the rest are absent, too faint or share a "
            f"direction. Pass {recount}, or a longer recording."
        )
    elif np.any(found.support[asked:] > directions.MARGINAL):
        advice = (
            f"Found more sources than asked, {count} against {asked}, so some stay mixed. Pass {recount}."
        )
    else:
        return ""
    return advice + (f" Also, {clipped:.0%} of the samples are clipped." if clipped > 0.01 else "")
