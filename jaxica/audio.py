"""Separate a multichannel recording into its sources, even when there are more of them than channels."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxica._src.sound import directions, recording, tiles, wiener

__all__ = ["Separation", "separate"]

_MIN_FIT = 0.7  # instantaneous speech reaches 0.97 and music 0.8; reverberation as loud as the source, 0.5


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


def separate(y: ArrayLike, n_sources: int | Literal["auto"], *, sample_rate: float = 16000) -> Separation:
    """Separate an instantaneous mixture of sound, `y = mixing @ sources`.

    The directions come from the time-frequency regions that one source has to itself, and the sources from a
    Wiener filter, or from the linear inverse when there are no more of them than channels. A recording that
    does not fit gives the best answer found, with `ok` false and one warning. Not for use under `jit`.

    Args:
        y: `(channels, samples)` of any real dtype and scale. A memory map is read a block at a time.
        n_sources: the number of sources, or `"auto"` to count them.
        sample_rate: in hertz. It sets the frame length.

    Raises:
        ValueError: `y` is mono, transposed, too short, silent, complex or not finite.
    """
    auto = isinstance(n_sources, str) and n_sources == "auto"
    if not auto and (np.asarray(n_sources).dtype.kind not in "iu" or np.ndim(n_sources) > 0):
        raise ValueError(f'n_sources must be a whole number or "auto", not {n_sources!r}.')
    asked = 1 if auto else int(n_sources)
    if not 1 <= asked <= directions.MAX_SOURCES:
        raise ValueError(f'n_sources must be from 1 to {directions.MAX_SOURCES} or "auto", not {asked}.')

    sound = recording.read(y, sample_rate)
    found = directions.find(tiles.measure(sound), asked)
    if auto:
        asked = max(found.n_sources, 1)
    mixing = found.mixing[:, :asked]
    mixing = mixing * np.sign(mixing[np.abs(mixing).argmax(0), np.arange(asked)])
    mixing = mixing[:, np.lexsort(-mixing[::-1])]
    sources = wiener.extract(sound, mixing)

    advice = _advice(found, asked, sound.clipped)
    if advice:
        warnings.warn(advice, RuntimeWarning, stacklevel=2)
    return Separation(sources, mixing.astype(sources.dtype), not advice, advice)


def _advice(found: directions.Directions, asked: int, clipped: float) -> str:
    count = found.n_sources
    if count == 0:
        advice = (
            "No direction stands out, so the recording does not fit an instantaneous mixture of sound: it is "
            "reverberant, noisy or too short. For steady signals, use jaxica.identify."
        )
    elif found.fit < _MIN_FIT:
        advice = (
            f"The recording does not fit an instantaneous mixture: fixed directions explain {found.fit:.0%} "
            "of its clearest parts. A reverberant room or delays between the channels do this, and need a "
            "convolutive method. Less than a second of sound can look the same."
        )
    elif count < asked:
        advice = (
            f"Found fewer sources than asked, {count} of {asked}: the rest are absent, too faint or share a "
            f'direction. Pass n_sources={count} or "auto", or a longer recording.'
        )
    elif np.any(found.support[asked:] > 2):  # a marginal extra peak does not overrule the caller
        advice = (
            f"Found more sources than asked, {count} against {asked}, so some stay mixed. "
            f'Pass n_sources={count} or "auto".'
        )
    else:
        return ""
    return advice + (f" Also, {clipped:.0%} of the samples are clipped." if clipped > 0.01 else "")
