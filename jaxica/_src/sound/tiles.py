"""The direction that sound comes from in each small time-frequency tile, and how well one direction fits."""

from typing import NamedTuple

import numpy as np

from jaxica._src.sound.recording import CORE, FRAME_SECONDS, MARGIN, OVERLAP, Recording, stft

_BINS = 3  # a tile is OVERLAP frames by this many bins
_OVERSHOOT = 0.3  # a guess at what a clipped sample lost, relative to its level
_FLOOR = 1e-6  # no tile is trusted beyond this impurity
_CODING = 0.01  # lossy coding alters what lies 20 dB under the sound around it
_INAUDIBLE = 1e-4  # and it drops a channel that is 40 dB under the mean level of the recording
KNEE = 2000 * FRAME_SECONDS / _BINS  # the band at 2 kHz: codecs merge and drop channels above it


class Tiles(NamedTuple):
    """Directions are unit vectors in coordinates that spread them evenly; `basis` maps them to channels."""

    direction: np.ndarray  # (tiles, channels)
    impurity: np.ndarray  # the power off that direction, over the power along it
    incoherence: np.ndarray  # the same for the best complex direction, which allows for delays and echoes
    masking: np.ndarray  # the impurity that lossy coding could have removed
    covariance: np.ndarray  # (tiles, channels, channels), over the power
    time: np.ndarray  # in frame lengths
    band: np.ndarray
    basis: np.ndarray

    @property
    def lag(self) -> np.ndarray:
        """`(tiles, pairs of channels)`: the imaginary part of the covariance."""
        return self.covariance.imag[:, *np.triu_indices(len(self.basis), 1)]

    def seen(self, directions: np.ndarray) -> np.ndarray:
        """Rows of `directions` as unit vectors of the channels."""
        rows = directions @ self.basis.T
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def where(self, kept: np.ndarray) -> "Tiles":
        return Tiles(*(x[kept] for x in self[:-1]), self.basis)  # type: ignore[call-arg]

    def blurred(self) -> "Tiles":
        """With white noise of the power that a codec may have removed."""
        covariance = self.covariance + self.masking[:, None, None] * np.eye(len(self.basis))
        direction, impurity = principal(covariance.real)
        return self._replace(direction=direction, impurity=impurity, covariance=covariance)


def _power(c: np.ndarray) -> np.ndarray:
    return np.einsum("...ii", c).real


def principal(c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strongest direction of each covariance, and the power off it over the power along it."""
    values, vectors = np.linalg.eigh(c)
    return vectors[..., -1], _power(c) / values[:, -1] - 1 + _FLOOR


def _block_covariances(block: np.ndarray, frame: int) -> np.ndarray:
    """`(CORE, bands, channels, channels)`: the covariance of each tile of a block."""
    spectrum = np.asarray(stft(block, frame), np.complex128)[:, MARGIN * OVERLAP : (MARGIN + CORE) * OVERLAP]
    n_bands = (spectrum.shape[-1] - 3) // _BINS  # the first two bins hold any offset, the last has no phase
    x = spectrum[..., 2 : 2 + n_bands * _BINS].reshape(len(block), CORE, OVERLAP, n_bands, _BINS)
    x = x.transpose(1, 3, 0, 2, 4).reshape(CORE, n_bands, len(block), -1)
    return x @ x.conj().mT / x.shape[-1]


def _masking(power: np.ndarray) -> np.ndarray:
    """The power that a codec is free to move between the channels, in each tile of `(times, bands)`.

    Sound masks the tiles just before and after it, and those above it by 6 dB less for each octave.
    """
    band = 1.0 + np.arange(power.shape[1])
    padded = np.pad(power, ((1, 1), (0, 0)))
    near = np.maximum.reduce([padded[:-2], power, padded[2:]])
    return _CODING * np.maximum.accumulate(near * band**2, axis=1) / band**2 / (1 + (KNEE / band) ** 4)


def _dropped(c: np.ndarray) -> np.ndarray:
    """The relative power that a codec may have dropped from tiles that lack left, right, mid or side.

    That puts the pauses of a source exactly on the nearest axis.
    """
    left, right, both = c[:, 0, 0].real, c[:, 1, 1].real, c[:, 0, 1].real
    weakest = (left + right) / 2 - np.maximum(np.abs(left - right) / 2, np.abs(both))
    power = _power(c)
    return (weakest < _CODING * (left + right)) * _INAUDIBLE * power.sum() / max(len(c), 1) / power


def _covariances(recording: Recording) -> list[np.ndarray]:
    """The covariance, masking, time and band of the audible tiles, thinned evenly to bound the memory.

    Rounding and clipping can put sound on one channel alone, which would pass for a source. White noise of
    their power is therefore added, so that the tiles they dominate have no direction.
    """
    rounding = recording.step**2 / 12 + 1e-12
    capacity = int(np.clip(2**22 // len(recording.samples) ** 2, 2**13, 2**16))
    rng = np.random.default_rng(0)
    kept: list[np.ndarray] = []
    for span, block, clipped in recording.blocks():
        c = _block_covariances(block, recording.frame)
        power = _power(c)
        usable = power > rounding
        noise = np.full(usable.shape, rounding)
        if clipped.any():
            noise += _power(_block_covariances(_OVERSHOOT * block * clipped, recording.frame))
        c += noise[..., None, None] * np.eye(len(block))
        time, band = usable.nonzero()
        masking = _masking(power)[usable] / power[usable]
        new = [c[usable], masking, span.start // recording.frame + time, band, rng.random(len(time))]
        kept = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        if len(kept[-1]) > capacity:
            lucky = np.argpartition(kept[-1], capacity)[:capacity]
            kept = [x[lucky] for x in kept]
    return kept[:-1]


def _whitener(c: np.ndarray) -> np.ndarray:
    """Coordinates in which the most mixed tenth of the tiles is white, whatever the channels' gains.

    Whitening all the sound would let a loud source crowd the others together, and turn noise into a source.
    """
    whitener = np.eye(c.shape[-1])
    for _ in range(4 if len(c) else 0):
        white = whitener @ c @ whitener.T
        white /= _power(white)[:, None, None]
        purity = np.einsum("tij,tij->t", white, white)
        values, vectors = np.linalg.eigh(white[purity <= np.quantile(purity, 0.1)].mean(0))
        whitener = (vectors / np.sqrt(np.maximum(values, 1e-3))).T @ whitener
    return whitener


def measure(recording: Recording) -> Tiles:
    c, masking, time, band = _covariances(recording)
    masking += _dropped(c)
    whitener = _whitener(c.real)
    basis, white = np.linalg.inv(whitener), whitener @ c @ whitener.T
    power = _power(white)
    vector, incoherence = principal(white)
    # Whitening can lift the channels' own noise into a direction, so that must dominate the channels too.
    along = power / (1 + incoherence) * np.sum(np.abs(vector @ basis.T) ** 2, axis=-1)
    used = along > 0.8 * _power(c)
    white = white[used] / power[used, None, None]
    return Tiles(
        *principal(white.real), incoherence[used], masking[used], white, time[used], band[used], basis
    )
