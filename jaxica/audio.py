"""Separate a multichannel recording into its sources, even when there are more of them than channels."""

import warnings
from typing import Literal

import numpy as np
from jax.typing import ArrayLike

from jaxica._src.result.status import PYTHON
from jaxica._src.sound.separation import Separation, separate_sound

__all__ = ["Separation", "separate"]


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
    found, _ = separate_sound(y, None if auto else int(n_sources), sample_rate, PYTHON)
    if found.advice:
        warnings.warn(found.advice, RuntimeWarning, stacklevel=2)
    return found
