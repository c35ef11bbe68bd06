"""No more sources than sensors, beside FastICA and Picard: `python -m bench.square [PART ...]`."""

import os
import time
from pathlib import Path

import jax
import numpy as np
from scipy import signal, stats

import jaxica
from bench import peers
from bench.harness import choose, compiled, timed
from tests.problems import degrees
from tests.recordings import kind

PEERS = peers.fastica, peers.picard


def families(runs):
    print("Median column error in degrees, at 60 dB: ours / FastICA / Picard")
    for law in "laplace", "student", "skewed", "uniform", "sparse", "bpsk", "pam":
        cells = []
        for n in 4, 16:
            y, a = kind(n, n, 5000, law, 60)(np.random.default_rng(n), 4 * runs // n)
            found = [jaxica.identify(y, n).mixing, *([peer(x, n) for x in y] for peer in PEERS)]
            cells.append(" / ".join(f"{np.median(degrees(a, x)):.2g}" for x in found))
        print(f"| {law} | {' | '.join(cells)} |", flush=True)


def eeg(_):
    if not os.environ.get("JAXICA_DATA"):
        return print("Skipped: set JAXICA_DATA to the folder of real recordings")
    y = np.fromfile(Path(os.environ["JAXICA_DATA"], "eeg/eeglab_data.fdt"), "<f4").reshape(-1, 32).T
    y = signal.sosfiltfilt(signal.butter(4, 1, "high", fs=128, output="sos"), y)
    methods = {
        "ours": lambda y, n: jaxica.identify(y, n).mixing,
        "FastICA": peers.fastica,
        "Picard": peers.picard,
    }
    methods["JADE"] = lambda y, n: jaxica.identify(y, n, method="jade").mixing
    print("Seconds, and bits a sample of mutual information removed; then microvolts at FPz, as the mean of")
    print(
        "the samples where it was over 100, without its strongest component; and the deviation of that mean"
    )
    print("when those samples are shifted to other times, which is what the brain alone leaves")
    blinks = y[0] > 100
    print(f"| with the blinks | | | {y[0, blinks].mean():.1f} | |")
    for name, method in methods.items():
        mixing, _, seconds = timed(lambda method=method: np.asarray(method(y, 32), float), 0)
        sources = np.linalg.solve(mixing, y)
        entropies = [stats.differential_entropy(x, axis=1, method="vasicek").sum() for x in (y, sources)]
        removed = (entropies[0] - entropies[1] - np.linalg.slogdet(mixing)[1]) / np.log(2)
        blink = np.argmax(np.abs(mixing[0]) * sources.std(1))
        left = y[0] - mixing[0, blink] * sources[blink]
        chance = np.std([np.roll(left, shift)[blinks].mean() for shift in range(128, y.shape[1], 128)])
        print(
            f"| {name} | {seconds:.2f} | {removed:.2f} | {left[blinks].mean():.1f} | {chance:.1f} |",
            flush=True,
        )


def channels(_):
    for n in 128, 384:
        (y,), (a,) = kind(n, n, 30_000, "laplace", 200)(np.random.default_rng(n), 1)
        y = y.astype(np.float32)
        program, _, mib = compiled(lambda y: jaxica.identify(y, len(y)).mixing, y)
        for name, method in ("ours", program), ("FastICA", lambda y: peers.fastica(y, len(y))):
            start = time.perf_counter()
            mixing = np.asarray(method(y))
            print(f"{n}, {name}: {time.perf_counter() - start:.1f} s, {np.median(degrees(a, mixing)):.1f}°")
        print(f"{mib:.0f} MiB", flush=True)


def gradient(_):
    step = jax.jit(jax.grad(lambda y: (jaxica.identify(y, len(y)).mixing ** 4).sum()))
    for n, law in (32, "laplace"), (32, "gaussian"), (64, "laplace"):
        y = kind(n, n, 1024, law, 200)(np.random.default_rng(n), 1)[0][0].astype(np.float32)
        slope, first, seconds = timed(lambda y=y: step(y), 0)
        print(
            f"{n} x 1024, {law}: {seconds:.2f} s, first {first:.0f} s, norm {np.linalg.norm(slope):.2g}",
            flush=True,
        )


if __name__ == "__main__":
    parts, args = choose(__doc__, [families, eeg, channels, gradient], runs=24)
    for part in parts:
        part(args.runs)
