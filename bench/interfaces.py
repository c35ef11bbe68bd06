"""What the estimator and the command line add to the core: `python -m bench.interfaces`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxica
from jaxica.cli.report import DOUBTFUL, OK, device
from jaxica.sklearn import ICA

MIXING = np.array([[3, 3, 2, 1, -1, -2], [0, 1, 2, 3, 2, 1], [2, -2, 0, 1, 2, -2], [0, 2, -3, 2, -1, -2]])


def samples(n_sources: int, n_samples: int) -> np.ndarray:
    """`(samples, 4)`."""
    return np.random.default_rng(0).laplace(size=(n_samples, n_sources)) @ MIXING[:, :n_sources].T


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def estimator() -> None:
    print("| 4 sensors, a million samples | identify (ms) | ICA.fit (ms) | overhead |\n|---|---|---|---|")
    for n_sources in 4, 6:
        for dtype in np.float32, np.float64:
            X = samples(n_sources, 10**6).astype(dtype)
            calls = partial(jaxica.identify, X.T.copy(), n_sources), partial(ICA(n_sources).fit, X)
            with jax.enable_x64(dtype == np.float64):
                rounds = [
                    [seconds(call) for call in calls] for _ in range(16)
                ]  # in turn, so that drift cancels
            core, fit = 1000 * np.median(rounds[1:], axis=0)
            print(f"| {n_sources} sources, {X.dtype} | {core:.1f} | {fit:.1f} | {fit / core - 1:+.0%} |")


def command(folder: Path, cache: str, *arguments: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(folder / cache)
    line = [sys.executable, "-m", "jaxica", *arguments]
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    if done.returncode not in (OK, DOUBTFUL):
        raise RuntimeError(done.stderr)


def command_line(folder: Path) -> None:
    print("| jaxica identify, counting the sources | MB | cold (s) | warm (s) |\n|---|---|---|---|")
    for name, n_samples in ("small.csv", 5000), ("large.csv", 10**6), ("large.npy", 10**7):
        path = folder / name
        if path.suffix == ".csv":
            np.savetxt(path, samples(6, n_samples), "%.6f", ",")
        else:
            np.save(path, samples(6, n_samples).astype(np.float32))
        run = partial(
            command, folder, f"{name}.cache", "identify", str(path), "--out", f"{path}.npz", "--force"
        )
        cold, warm = seconds(run), seconds(run)
        print(f"| {name}, 4 x {n_samples} | {path.stat().st_size / 1e6:.1f} | {cold:.1f} | {warm:.1f} |")
    print(f"\njaxica --help: {seconds(partial(command, folder, 'unused', '--help')):.1f} s")


if __name__ == "__main__":
    print(f"device: {device()}, {os.cpu_count()} cores\n")
    estimator()
    print()
    with tempfile.TemporaryDirectory() as scratch:
        command_line(Path(scratch))
