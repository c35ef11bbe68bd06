"""Accuracy and speed of jaxica.audio.separate on real sound.

JAXICA_DATA=<folder with sisec/, speech/ and cocktail/> python bench/audio.py [PART ...] [--trials N]

The part `speed` needs a quiet machine, and is run only when named.
"""

import argparse
import io
import itertools
import os
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import soundfile
from scipy import signal

from jaxica import audio, metrics
from jaxica._src.result.status import PYTHON
from jaxica._src.sound import recording, wiener
from jaxica._src.sound.separation import separate_sound

RATE = 16000
TONES = {  # gains, by hertz
    "cut": lambda f: f < 3400,
    "slope": lambda f: np.cos(np.pi * f / RATE) ** 2,
    "shelf": lambda f: 1 - 0.5 / (1 + (1500 / (f + 1)) ** 8),
    "bell": lambda f: 1 + 0.5 * np.exp(-(np.log((f + 1) / 1500) ** 2) / 0.3),
}


def read(path: Path) -> np.ndarray:
    x = soundfile.read(path)[0].T
    return x - x.mean(-1, keepdims=True)


def degrees(truth: np.ndarray, result: audio.Separation) -> np.ndarray:
    return np.degrees(metrics.angular_error(truth, result.mixing))


def coded(y: np.ndarray, subtype: str, level: float | None = None, rate: int = RATE) -> np.ndarray:
    """`y` after a codec. `level` runs from 0, the largest file, to 1."""
    file, kind = io.BytesIO(), {"MPEG_LAYER_III": "MP3", "PCM_16": "WAV"}.get(subtype, "OGG")
    soundfile.write(file, 0.9 * y.T / np.abs(y).max(), rate, subtype, format=kind, compression_level=level)
    return soundfile.read(io.BytesIO(file.getvalue()))[0].T


def toned(y: np.ndarray, tone: str) -> np.ndarray:
    """With one of the `TONES` on the second channel, and no change of phase."""
    gains = TONES[tone](np.fft.rfftfreq(y.shape[1], 1 / RATE))
    return np.stack([y[0], np.fft.irfft(np.fft.rfft(y[1]) * gains, y.shape[1])])


def coincident(rng: np.random.Generator, sources: np.ndarray, direct_db: float) -> np.ndarray:
    """Crossed cardioids in a room with 0.4 s of reverberation, which comes from all sides."""
    times = np.arange(int(0.4 * RATE)) / RATE
    arrivals = rng.normal(size=(3, len(sources), len(times)))
    azimuths = np.radians(np.linspace(-60, 60, len(sources)) + rng.uniform(-10, 10, len(sources)))
    arrivals[..., 0] = np.cos(azimuths), np.sin(azimuths), 0 * azimuths
    arrivals /= np.linalg.norm(arrivals, axis=0)
    gains = 1 + np.stack([arrivals[0] + arrivals[1], arrivals[0] - arrivals[1]]) / 2**0.5
    response = gains * rng.normal(size=gains.shape[1:]) * 10 ** (-3 * times / 0.4) * (times > 0.003)
    response *= 10 ** (-direct_db / 20) * np.linalg.norm(gains[..., 0]) / np.linalg.norm(response)
    response[..., 0] = gains[..., 0]
    return signal.fftconvolve(response, sources[None], axes=2).sum(1)[:, : sources.shape[1]]


def excerpts(folder: Path, rng: np.random.Generator, count: int, seconds: int = 10) -> np.ndarray:
    """Of random talkers, who recur at other places if there are too few."""
    paths = sorted(folder.glob("speech/*.flac"))
    talkers = (read(paths[i]) for i in np.resize(rng.permutation(len(paths)), count))
    return np.stack([np.roll(x, rng.integers(len(x)))[: seconds * RATE] / x.std() for x in talkers])


def spread(rng: np.random.Generator, count: int, gap: float) -> np.ndarray:
    """Random stereo pans, at least `gap` degrees apart."""
    pan = np.radians(np.sort(rng.uniform(0, 90 + gap - gap * count, count)) + gap * np.arange(count))
    return np.stack([np.cos(pan), np.sin(pan)])


def verdict(y: np.ndarray, count: int) -> int:
    """0 if `y` is counted right and ok, 1 if it is not ok, and 2 if it is miscounted but ok."""
    result = audio.separate(y, "auto")
    return 2 * (len(result.sources) != count) if result.ok else 1


def sisec(data: Path, _: int) -> None:
    folder = data / "sisec"
    print("| recording | SI-SDR, dB | target | true pseudo-inverse | worst column, degrees | ok | counted |")
    print("|---|---|---|---|---|---|---|")
    for name, stem, target in [
        ("dev3_female4", "dev3_female4_inst", 19.5),
        ("dev1_female3", "dev1_female4", 13),
        ("dev1_wdrums", "dev1_wdrums_inst", 13),
    ]:
        y, mixing = read(folder / f"{name}_inst_mix.wav"), np.loadtxt(folder / f"{name}_A_fitted.txt")
        n_sources = mixing.shape[1]
        truth = np.stack([read(folder / f"{stem}_src_{r + 1}.wav")[-y.shape[1] :] for r in range(n_sources)])
        result = audio.separate(y, n_sources)
        ours, linear = (metrics.si_sdr(truth, s).mean() for s in (result.sources, np.linalg.pinv(mixing) @ y))
        print(
            f"| {name} | {ours:.1f} | {target} | {linear:.1f} | {degrees(mixing, result).max():.2f} "
            f"| {result.ok} | {len(audio.separate(y, 'auto').sources)} of {n_sources} |"
        )


def cocktail(data: Path, _: int) -> None:
    folder = data / "cocktail"
    y = np.stack([read(folder / f"mix{j}.wav") for j in range(1, 6)])
    truth = np.stack([read(folder / f"source{r}.wav") for r in (5, 7, 9)])
    result = audio.separate(y, "auto", sample_rate=8000)
    ours, best = (metrics.si_sdr(truth, s).mean() for s in (result.sources, truth @ np.linalg.pinv(y) @ y))
    print(f"\ncocktail: {len(result.sources)} sources, {ours:.1f} dB; the best linear filter {best:.1f} dB\n")


def speech(data: Path, trials: int) -> None:
    """Random talkers and excerpts, mixed by Gaussian columns redrawn until they are 10 degrees apart."""
    print("| channels, sources | condition | median column, degrees | median SI-SDR, dB | ok |")
    print("|---|---|---|---|---|")
    cases = [(shape, "clean") for shape in [(2, 2), (2, 3), (2, 4), (3, 4), (4, 6), (5, 8)]]
    conditions = ["3 s long", "noise at -20 dB", "levels over 20 dB", "1% clipped"]
    for (n_channels, n_sources), condition in cases + [(s, c) for s in [(2, 3), (4, 6)] for c in conditions]:
        rng = np.random.default_rng([n_channels, n_sources])
        errors, ratios, passed = [], [], 0
        for _ in range(trials):
            truth = excerpts(data, rng, n_sources, 3 if condition == "3 s long" else 10)
            if condition == "levels over 20 dB":
                truth *= np.geomspace(1, 0.1, n_sources)[:, None]
            mixing = np.ones((n_channels, n_sources))
            while np.abs(mixing.T @ mixing - np.eye(n_sources)).max() > np.cos(np.radians(10)):
                mixing = rng.normal(size=mixing.shape)
                mixing /= np.linalg.norm(mixing, axis=0)
            y = mixing @ truth
            if condition == "noise at -20 dB":
                y += 0.1 * y.std() * rng.normal(size=y.shape)
            if condition == "1% clipped":
                y = y.clip(*np.quantile(y, [0.005, 0.995]))
            result = audio.separate(y, n_sources)
            errors.append(degrees(mixing, result))
            ratios.append(metrics.si_sdr(truth, result.sources).mean())
            passed += result.ok
        print(
            f"| {n_channels}, {n_sources} | {condition} | {np.median(errors):.3f} | {np.median(ratios):.1f} "
            f"| {passed} of {trials} |"
        )


def codecs(data: Path, trials: int) -> None:
    """Two to four talkers, panned at least 12 degrees apart."""
    print("| coding | counted right and ok | median column, degrees | real / stated error: median, 90% |")
    print("|---|---|---|---|")
    cases = [(codec, level, RATE) for codec in ("MPEG_LAYER_III", "VORBIS") for level in (None, 0.8)]
    cases += [("OPUS", None, RATE), ("MPEG_LAYER_III", None, 44100), ("VORBIS", None, 44100)]
    for subtype, level, rate in [("PCM_16", None, RATE), *cases]:
        rng, right, real, stated = np.random.default_rng(5), 0, [], []
        for trial in range(trials):
            pan = np.zeros(2 + trial % 3)
            while np.diff(pan).min() < np.radians(12):
                pan = np.sort(rng.uniform(0, np.pi / 2, len(pan)))
            mixing = np.stack([np.cos(pan), np.sin(pan)])
            y = signal.resample_poly(mixing @ excerpts(data, rng, len(pan)), rate, RATE, axis=1)
            result, errors = separate_sound(coded(y, subtype, level, rate), None, rate, PYTHON)
            if result.ok and len(errors) == len(pan):
                right += 1
                real += list(np.abs(np.arctan2(*result.mixing[::-1]) - pan))
                stated += list(errors)
        ratios = ", ".join(f"{q:.1f}" for q in np.quantile(np.divide(real, stated), [0.5, 0.9]))
        name = f"{subtype}, level {level or 'default'}, {rate} Hz"
        print(f"| {name} | {right} of {trials} | {np.degrees(np.median(real)):.2f} | {ratios} |", flush=True)


def rooms(data: Path, trials: int) -> None:
    print("| direct over reverberant sound, dB | median SI-SDR, dB | ok | ok after coarse Vorbis |")
    print("|---|---|---|---|")
    for direct_db in 0, 5, 10, 15, 20:
        rng, ratios, passed = np.random.default_rng(direct_db), [], np.zeros(2, int)
        for _ in range(trials):
            truth = excerpts(data, rng, 3)
            y = coincident(rng, truth, direct_db)
            result = audio.separate(y, 3)
            ratios.append(metrics.si_sdr(truth, result.sources).mean())
            passed += result.ok, audio.separate(coded(y, "VORBIS", 0.8), 3).ok
        cells = " | ".join(f"{n} of {trials}" for n in passed)
        print(f"| {direct_db} | {np.median(ratios):.1f} | {cells} |", flush=True)


def crowds(data: Path, trials: int) -> None:
    """Talkers panned at least 5 degrees apart, and counted."""
    print("| talkers | right and ok | not ok | wrong but ok |\n|---|---|---|---|")
    for count in 5, 6, 8, 12:
        rng, verdicts = np.random.default_rng(count), []
        for _ in range(trials):
            verdicts.append(verdict(spread(rng, count, 5) @ excerpts(data, rng, count), count))
        print(f"| {count} | {' | '.join(map(str, np.bincount(verdicts, minlength=3)))} |", flush=True)


def faint(data: Path, trials: int) -> None:
    """Talkers panned at least 12 degrees apart, one of them under the rest, and counted."""
    print("Right and ok / not ok / wrong but ok.")
    print("| talkers | level, dB | 16 bits | MP3 | best SI-SDR of a missed one, from the true columns |")
    print("|---" * 5 + "|")
    for count, level in itertools.product((2, 3, 4), (-10, -20, -30, -40)):
        rng, verdicts, missed = np.random.default_rng([count, -level]), [], []
        for _ in range(trials):
            truth = excerpts(data, rng, count)
            truth[quiet := rng.integers(count, size=1)] *= 10 ** (level / 20)
            mixing = spread(rng, count, 12)
            for subtype in "PCM_16", "MPEG_LAYER_III":
                verdicts.append(verdict(y := coded(mixing @ truth, subtype), count))
                if verdicts[-1] == 2:
                    sources = wiener.extract(recording.read(y, RATE), mixing)
                    missed.append(metrics.si_sdr(truth[quiet], sources[quiet])[0])
        cells = (" / ".join(map(str, np.bincount(verdicts[k::2], minlength=3))) for k in (0, 1))
        best = f"{max(missed):.0f} dB" if missed else ""
        print(f"| {count} | {level} | {' | '.join(cells)} | {best} |", flush=True)


def tones(data: Path, trials: int) -> None:
    """One to three talkers, panned at least 15 degrees apart, with a filter on one channel, and counted."""
    print("| filter | right and ok | not ok | wrong but ok |\n|---|---|---|---|")
    for tone in TONES:
        rng, verdicts = np.random.default_rng(0), []
        for count, subtype, _ in itertools.product((1, 2, 3), ("PCM_16", "MPEG_LAYER_III"), range(trials)):
            y = toned(spread(rng, count, 15) @ excerpts(data, rng, count), tone)
            verdicts.append(verdict(coded(y, subtype), count))
        print(f"| {tone} | {' | '.join(map(str, np.bincount(verdicts, minlength=3)))} |", flush=True)


def brief(data: Path, trials: int) -> None:
    """Two to four talkers, panned at least 12 degrees apart, coded and counted."""
    print("| seconds | right and ok | not ok | wrong but ok |\n|---|---|---|---|")
    for seconds in 2, 2.5, 3, 4, 5:
        rng, verdicts = np.random.default_rng(int(10 * seconds)), []
        for count, subtype, _ in itertools.product((2, 3, 4), ("MPEG_LAYER_III", "VORBIS"), range(trials)):
            y = spread(rng, count, 12) @ excerpts(data, rng, count)[:, : int(seconds * RATE)]
            verdicts.append(verdict(coded(y, subtype), count))
        print(f"| {seconds} | {' | '.join(map(str, np.bincount(verdicts, minlength=3)))} |", flush=True)


def speed(data: Path, _: int) -> None:
    print("Seconds for 3 s of sound, with process CPU seconds in brackets. The first call compiles it all.")
    print("| channels, sources | hertz | first call | second call |\n|---|---|---|---|")
    shapes = [(2, n) for n in (3, 5, 8, 12, 16, 32)] + [(6, 12), (11, 12), (16, 32)]
    for (n_channels, n_sources), rate in [(s, RATE) for s in shapes] + [((2, 12), 48000), ((6, 12), 48000)]:
        rng = np.random.default_rng(n_sources)
        y = rng.normal(size=(n_channels, n_sources)) @ excerpts(data, rng, n_sources, 3)
        y, cells = signal.resample_poly(y, rate, RATE, axis=1), []
        jax.clear_caches()
        for _ in range(2):
            wall, cpu = time.perf_counter(), time.process_time()
            audio.separate(y, n_sources, sample_rate=rate)
            cells.append(f"{time.perf_counter() - wall:.2f} ({time.process_time() - cpu:.2f})")
        print(f"| {n_channels}, {n_sources} | {rate} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    ordered = sisec, cocktail, speech, codecs, rooms, crowds, faint, tones, brief, speed
    parts = {part.__name__: part for part in ordered}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], metavar="PART", help=", ".join(parts))
    parser.add_argument("--trials", type=int, default=10, help="speech mixtures in each row")
    arguments = parser.parse_args()
    if "JAXICA_DATA" not in os.environ:
        parser.error("set JAXICA_DATA to the folder of recordings")
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}")
    warnings.simplefilter("ignore", RuntimeWarning)  # the tables report `ok`
    for name in arguments.parts:
        parts[name](Path(os.environ["JAXICA_DATA"]), arguments.trials)
