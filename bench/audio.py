"""Accuracy and speed of jaxica.audio.separate on real sound.

JAXICA_DATA=<folder with sisec/, speech/ and cocktail/> python bench/audio.py [--trials N]
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import soundfile

from jaxica import audio, metrics

RATE = 16000


def read(path: Path) -> np.ndarray:
    x = soundfile.read(path)[0].T
    return x - x.mean(-1, keepdims=True)


def degrees(truth: np.ndarray, result: audio.Separation) -> np.ndarray:
    return np.degrees(metrics.angular_error(truth, result.mixing))


def sisec(folder: Path) -> None:
    print("| recording | SI-SDR, dB | target | true pseudo-inverse | worst column, degrees | ok | counted |")
    print("|---|---|---|---|---|---|---|")
    speeds = []
    for name, stem, target in [
        ("dev3_female4", "dev3_female4_inst", 19.5),
        ("dev1_female3", "dev1_female4", 13),
        ("dev1_wdrums", "dev1_wdrums_inst", 13),
    ]:
        y, mixing = read(folder / f"{name}_inst_mix.wav"), np.loadtxt(folder / f"{name}_A_fitted.txt")
        n_sources = mixing.shape[1]
        truth = np.stack([read(folder / f"{stem}_src_{r + 1}.wav")[-y.shape[1] :] for r in range(n_sources)])
        start = time.perf_counter()
        result = audio.separate(y, n_sources)
        speeds.append(f"{name} {(time.perf_counter() - start) * RATE / y.shape[1]:.2f}")
        ours, linear = (metrics.si_sdr(truth, s).mean() for s in (result.sources, np.linalg.pinv(mixing) @ y))
        print(
            f"| {name} | {ours:.1f} | {target} | {linear:.1f} | {degrees(mixing, result).max():.2f} "
            f"| {result.ok} | {len(audio.separate(y, 'auto').sources)} of {n_sources} |"
        )
    print("\nReal-time factor (time taken over duration; the first two compile):", ", ".join(speeds))


def cocktail(folder: Path) -> None:
    y = np.stack([read(folder / f"mix{j}.wav") for j in range(1, 6)])
    truth = np.stack([read(folder / f"source{r}.wav") for r in (5, 7, 9)])
    result = audio.separate(y, "auto", sample_rate=8000)
    ours, best = (metrics.si_sdr(truth, s).mean() for s in (result.sources, truth @ np.linalg.pinv(y) @ y))
    print(f"\ncocktail: {len(result.sources)} sources, {ours:.1f} dB; the best linear filter {best:.1f} dB\n")


def speech(folder: Path, trials: int) -> None:
    """Random talkers and excerpts, mixed by Gaussian columns redrawn until they are 10 degrees apart."""
    talkers = [read(path) for path in sorted(folder.glob("*.flac"))]
    print("| channels, sources | condition | median column, degrees | median SI-SDR, dB | ok |")
    print("|---|---|---|---|---|")
    cases = [(shape, "clean") for shape in [(2, 2), (2, 3), (2, 4), (3, 4), (4, 6), (5, 8)]]
    conditions = ["3 s long", "noise at -20 dB", "levels over 20 dB", "1% clipped"]
    for (n_channels, n_sources), condition in cases + [(s, c) for s in [(2, 3), (4, 6)] for c in conditions]:
        rng = np.random.default_rng([n_channels, n_sources])
        errors, ratios, passed = [], [], 0
        for _ in range(trials):
            chosen = (talkers[i] for i in rng.permutation(len(talkers))[:n_sources])
            length = RATE * (3 if condition == "3 s long" else 10)
            truth = np.stack([np.roll(x, rng.integers(len(x)))[:length] / x.std() for x in chosen])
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10, help="speech mixtures in each row")
    arguments = parser.parse_args()
    if "JAXICA_DATA" not in os.environ:
        parser.error("set JAXICA_DATA to the folder of recordings")
    data = Path(os.environ["JAXICA_DATA"])
    warnings.simplefilter("ignore", RuntimeWarning)  # the tables report `ok`
    sisec(data / "sisec")
    cocktail(data / "cocktail")
    speech(data / "speech", arguments.trials)
