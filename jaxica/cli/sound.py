"""WAV and FLAC: one file with a channel for each sensor, or one mono file for each."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from jaxica.cli.recording import Recording, Writer, chosen

SUFFIXES = (".wav", ".flac")
_PEAK = 0.99
_FINE = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")


def is_mono(path: Path) -> bool:
    try:
        return path.suffix.lower() in SUFFIXES and soundfile.info(path).channels == 1
    except soundfile.SoundFileError:
        return False  # `read` reports it


def read(paths: Sequence[Path], options: Namespace) -> Recording:
    channels, shapes = [], {}
    for path in paths:
        try:
            with path.open("rb") as file, soundfile.SoundFile(file) as sound:
                channels.append(sound.read(dtype="float32", always_2d=True).T)
                rate, kind, subtype = sound.samplerate, sound.format, sound.subtype
        except soundfile.LibsndfileError as error:
            raise ValueError(f"Cannot read {path.name} as sound: {error.error_string}") from error
        shapes[rate, channels[-1].shape[1]] = path.name
    if len(shapes) > 1:
        found = "; ".join(f"{name}: {n} samples at {hz} Hz" for (hz, n), name in shapes.items())
        raise ValueError(f"Mono files are the sensors of one recording, but these differ ({found}).")
    y = np.concatenate(channels)
    if len(y) == 1:
        raise ValueError("It is mono: give one file for each sensor, or a file with 2 channels or more.")
    names = [path.name for path in paths] if len(paths) > 1 else [f"channel {j + 1}" for j in range(len(y))]
    used = chosen(options.columns, names) if options.columns else list(range(len(y)))

    def writers(sources: np.ndarray) -> dict[str, Writer]:
        sources = np.nan_to_num(sources)
        gain = _PEAK / max(np.abs(sources).max(), _PEAK)  # one for all, which keeps their balance
        write = partial(
            soundfile.write, samplerate=rate, format=kind, subtype=subtype if subtype in _FINE else "PCM_16"
        )
        return {
            f"source{r + 1}{paths[-1].suffix}": partial(write, data=gain * source)
            for r, source in enumerate(sources)
        }

    names = [names[j] for j in used]
    return Recording(y[used], names, [f"sound at {rate} Hz: {', '.join(names)}"], writers, rate)
