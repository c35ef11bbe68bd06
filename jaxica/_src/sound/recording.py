"""A recording of any length and dtype, checked once and then read as fixed-size blocks of spectra."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.numerics.precision import own_settings

FRAME_SECONDS = 0.072
OVERLAP = 4  # hops in a frame
CORE, MARGIN = 44, 3  # frame lengths that a block covers, and those of context on either side
MIN_FRAMES = 4
_CHUNK = 1 << 16


class Recording(NamedTuple):
    """The caller's samples, not copied, and what brings them to a standard form."""

    samples: np.ndarray
    frame: int
    mean: np.ndarray
    scale: float
    step: float  # the quantization step over `scale`
    rails: np.ndarray  # (channels, 2): the levels at which each channel clips, NaN where it does not
    clipped: float  # the share of the samples that lie on a rail

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each block's span, its centred and scaled samples with margins, and which of them are clipped.

        Every block has the same shape, so that one compilation serves every length.
        """
        n_channels, n_samples = self.samples.shape
        core, margin = CORE * self.frame, MARGIN * self.frame
        for start in range(0, n_samples, core):
            first = max(start - margin, 0)
            raw = self.samples[:, first : start + core + margin].astype(np.float64)
            inside = slice(first - start + margin, first - start + margin + raw.shape[1])
            block = np.zeros((n_channels, core + 2 * margin), np.float32)
            block[:, inside] = (raw - self.mean) / self.scale
            clipped = np.zeros(block.shape, bool)
            clipped[:, inside] = (raw == self.rails[:, :1]) | (raw == self.rails[:, 1:])
            yield slice(start, min(start + core, n_samples)), block, clipped


def _check_shape(y: np.ndarray, frame: int) -> None:
    if np.iscomplexobj(y):
        raise ValueError("Sound must be real, but y is complex. For complex signals use jaxica.identify.")
    if not (jnp.issubdtype(y.dtype, jnp.integer) or jnp.issubdtype(y.dtype, jnp.floating)):
        raise ValueError(f"y has dtype {y.dtype}: pass the samples as integers or floats.")
    if y.ndim > 2:
        raise ValueError(f"y must be (channels, samples), not {y.shape}: pass one recording at a time.")
    if y.ndim < 2 or 1 in y.shape:
        raise ValueError(
            f"y {y.shape} is mono. Sources are told apart by direction: pass 2 channels or more."
        )
    if y.shape[0] > y.shape[1] > 0:
        raise ValueError(f"y {y.shape} looks transposed: it must be (channels, samples), so pass y.T.")
    if y.size == 0 or y.shape[1] < MIN_FRAMES * frame:
        raise ValueError(
            f"y {y.shape} is too short: pass at least {MIN_FRAMES * frame} samples a channel at this "
            "sample_rate, and a few seconds for a good result."
        )


def read(y: ArrayLike, sample_rate: float) -> Recording:
    """Check `y` and measure it, a chunk at a time."""
    if not 1000 <= sample_rate < np.inf:
        raise ValueError(f"sample_rate is in hertz and must be at least 1000, not {sample_rate}.")
    frame = 64 * round(FRAME_SECONDS * sample_rate / 64)
    samples = np.asarray(y)
    _check_shape(samples, frame)

    def chunks() -> Iterator[np.ndarray]:
        return (samples[:, i : i + _CHUNK].astype(np.float64) for i in range(0, samples.shape[1], _CHUNK))

    low, high = np.full(len(samples), np.inf), np.full(len(samples), -np.inf)
    for x in chunks():
        if not np.isfinite(x).all():
            raise ValueError("y has non-finite samples (NaN or infinity): cut them out or set them to zero.")
        low, high = np.minimum(low, x.min(1)), np.maximum(high, x.max(1))
    scale = float(np.max(high / 2 - low / 2))
    if scale == 0:
        raise ValueError("y is silent: every channel is constant. Check that the right samples were read.")

    extremes = np.stack([low, high], axis=1)
    mean, hits, step = np.zeros((len(samples), 1)), np.zeros(extremes.shape), 1.0
    for x in chunks():
        mean += (x / samples.shape[1]).sum(1, keepdims=True)
        hits += (x[:, None] == extremes[..., None]).sum(-1)
        jumps = np.abs(np.diff(x / scale))
        step = jumps.min(where=jumps > 0, initial=step)
    if jnp.issubdtype(samples.dtype, jnp.floating):  # floats are coarsest at the peaks
        step = max(step, float(jnp.finfo(samples.dtype).eps) / 2 * np.abs(extremes).max() / scale)
    # Unclipped sound meets its extremes once or twice; a dead channel sits on them.
    rails = np.where((hits > 2) & (low < high)[:, None], extremes, np.nan)
    return Recording(samples, frame, mean, scale, step, rails, hits[np.isfinite(rails)].sum() / samples.size)


def window(frame: int) -> np.ndarray:
    """Hann, with unit energy: white noise keeps its variance in every bin."""
    return (np.sin(np.pi * np.arange(frame) / frame) ** 2 * np.sqrt(8 / (3 * frame))).astype(np.float32)


@jax.jit(static_argnums=1)
@own_settings
def stft(x: Array, frame: int) -> Array:
    """`(channels, samples)` to `(channels, frames, bins)`; frame t starts at sample `t * frame / OVERLAP`."""
    hops = x.reshape(len(x), -1, frame // OVERLAP)
    count = hops.shape[1] - OVERLAP + 1
    return jnp.fft.rfft(jnp.concatenate([hops[:, k : k + count] for k in range(OVERLAP)], -1) * window(frame))


def istft(spectrum: Array, frame: int) -> Array:
    """The inverse of `stft`, except within a frame of either end."""
    hop = frame // OVERLAP
    parts = jnp.split(jnp.fft.irfft(spectrum, frame) * window(frame) * hop, OVERLAP, axis=-1)
    hops = jnp.stack([jnp.pad(p, ((0, 0), (k, OVERLAP - 1 - k), (0, 0))) for k, p in enumerate(parts)])
    return hops.sum(0).reshape(len(spectrum), -1)
