"""Whatever soundfile reads: one file with a channel for each sensor, or one mono file for each."""

import codecs
import io
import re
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from jaxica.cli.recording import Recording, Writer, chosen

_SUFFIX = re.compile(r"(?i)\.(wav|w64|rf64|flac|aif[fc]?|caf|au|mp3|og[ga]|opus)")
_LOSSLESS = ("WAV", "WAVEX", "RF64", "W64", "FLAC", "AIFF", "CAF", "AU")
_PEAK = 0.99
_FINE = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
# libsndfile reads what there is of a file that was cut, and says so only in its log.
_SIZE = re.compile(r"(?m)^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
_UNFINISHED = "lacks an end-of-stream bit"


def _channels(path: Path) -> int:
    """0 for a file that is not readable sound."""
    try:
        if not path.is_file():  # a pipe can be read only once
            return 0
        with path.open("rb") as file:
            if file.read(2) == codecs.BOM_UTF16_LE:  # libsndfile takes such text for MPEG
                return 0
        return soundfile.info(path).channels
    except (OSError, TypeError, soundfile.SoundFileError):  # a TypeError asks for the layout of a .raw
        return 0


def is_sound(path: Path) -> bool:
    """By its name too, so that a damaged file is reported as sound."""
    return bool(_SUFFIX.fullmatch(path.suffix)) or _channels(path) > 0


def is_mono(path: Path) -> bool:
    return _channels(path) == 1


def _is_cut(sound: soundfile.SoundFile, n_read: int) -> bool:
    short = any(int(stated) > int(present) for stated, present in _SIZE.findall(sound.extra_info))
    return short or _UNFINISHED in sound.extra_info or n_read < 0.99 * sound.frames  # an MP3's is an estimate


def _write(samples: np.ndarray, rate: int, kind: str, subtype: str, file: BinaryIO) -> None:
    """Through memory, since an error inside libsndfile's callbacks is printed and not raised."""
    encoded = io.BytesIO()
    soundfile.write(encoded, samples, rate, subtype, format=kind)
    file.write(encoded.getbuffer())


def read(paths: Sequence[Path], options: Namespace) -> Recording:
    channels, shapes, notes = [], {}, []
    for path in paths:
        try:
            with path.open("rb") as file, soundfile.SoundFile(file) as sound:
                channels.append(sound.read(sound.frames, "float32", always_2d=True).T)
                rate, kind, subtype = sound.samplerate, sound.format, sound.subtype
                if _is_cut(sound, n_read := channels[-1].shape[1]):
                    notes.append(
                        f"{path.name} is truncated or unfinished: it ends after {n_read / rate:.2f} s"
                    )
        except soundfile.LibsndfileError as error:
            raise ValueError(f"Cannot read {path.name} as sound: {error.error_string}") from error
        shapes[rate, n_read] = path.name
    if len(shapes) > 1:
        found = "; ".join(f"{name}: {n} samples at {hz} Hz" for (hz, n), name in shapes.items())
        raise ValueError(f"Mono files are the sensors of one recording, but these differ ({found}).")
    y = np.concatenate(channels)
    if len(y) == 1:
        raise ValueError("It is mono: give one file for each sensor, or a file with 2 channels or more.")
    names = [path.name for path in paths] if len(paths) > 1 else [f"channel {j + 1}" for j in range(len(y))]
    used = chosen(options.columns, names) if options.columns else list(range(len(y)))

    suffix, subtype = paths[-1].suffix, subtype if subtype in _FINE else "PCM_16"
    if kind not in _LOSSLESS:
        suffix, kind, subtype = ".wav", "WAV", "FLOAT"

    def writers(sources: np.ndarray) -> dict[str, Writer]:
        sources = np.nan_to_num(sources)
        gain = _PEAK / max(np.abs(sources).max(), _PEAK)  # one for all, which keeps their balance
        return {
            f"source{r + 1}{suffix}": partial(_write, gain * source, rate, kind, subtype)
            for r, source in enumerate(sources)
        }

    names = [names[j] for j in used]
    return Recording(y[used], names, [f"sound at {rate} Hz: {', '.join(names)}", *notes], writers, rate)
