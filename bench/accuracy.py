"""Success rates and the honesty of the diagnostics: `python -m bench.accuracy [PART ...]`."""

import os
from itertools import product
from pathlib import Path

import jax
import numpy as np

import jaxica
from bench import published
from bench.harness import choose
from jaxica import simulate
from tests import problems, reference
from tests.problems import degrees

REAL = [(4, 7), (5, 12), (5, 13), (6, 18), (7, 24), (8, 31)]
EXTREME = [(6, 20), (7, 28), (8, 37)]
COMPLEX = [(3, 5), (4, 12), (5, 20)]


def exact(sizes, runs, **options):
    with jax.enable_x64():
        for n_sensors, n_sources, complex in sizes:
            rng = np.random.default_rng([n_sensors, n_sources])
            a = problems.columns(rng, runs, n_sensors, n_sources, complex=complex)
            mixture = jaxica.decompose(
                problems.exact(a, problems.kurtoses(rng, runs, n_sources)), n_sources, **options
            )
            worst, ok = degrees(a, mixture.mixing).max(1), np.asarray(mixture.ok)
            print(
                f"{'complex' if complex else 'real':8}({n_sensors},{n_sources}) {mixture.method:6} "
                f"solved {np.mean(worst < 1e-3):4.0%}, ok {ok.mean():4.0%}, "
                f"worst ok column {worst[ok].max(initial=0):.0e} degrees",
                flush=True,
            )


def algebra(runs):
    sizes = [
        (j, jaxica.max_sources(j, complex=c, method="phi"), c) for c in (False, True) for j in range(2, 9)
    ]
    for method in "phi", "psi":
        exact(sizes, max(runs // 8, 3), method=method, refine=None, solver="jacobi")


def search(runs):
    exact([(*size, True) for size in COMPLEX] + [(*size, False) for size in REAL], runs)


def extreme(runs):
    exact([(*size, False) for size in EXTREME], runs)


def verdicts(n_sensors, n_sources, n_samples, snr_db, family, size):
    options = {"family": family, "snr_db": snr_db, "complex": family == "qpsk"}
    key = jax.random.key(n_samples + 1)
    y, a, _ = simulate.mixture(key, n_sensors, n_sources, n_samples, batch=(size,), **options)
    mixture = jaxica.identify(y, n_sources)
    worst, ok = degrees(a, mixture.mixing).max(1), np.asarray(mixture.ok)
    print(
        f"({n_sensors},{n_sources}) {family:8}{n_samples:6}{snr_db:3} dB{np.mean(worst < 10):6.0%}"
        f"{ok[worst < 10].mean():6.0%}{np.mean(worst[ok] > 30):7.1%}",
        flush=True,
    )


def status(runs):
    print("Share within 10 degrees, ok among those, over 30 degrees among the ok")
    for n_samples, family in product([5000, 50_000], ["sparse", "laplace", "uniform", "bpsk", "qpsk"]):
        verdicts(4, 6, n_samples, 20, family, 10 * runs)
    for n, family, snr_db in product([4, 8], ["sparse", "laplace", "uniform"], [20, 10, 5]):
        verdicts(n, n, 5000, snr_db, family, 10 * runs)


def errors(runs):
    print("Stated over real root-mean-square error, over the ok members")
    trials = {f"published, R = {r}": published.simulation(jax.random.key(r), r, 20, 2 * runs) for r in (5, 6)}
    for family in "sparse", "uniform":
        trials[f"random (4,6), {family}"] = simulate.mixture(
            jax.random.key(7), 4, 6, 10_000, batch=(4 * runs,), family=family, snr_db=20
        )
    trials["random (4,4), laplace"] = simulate.mixture(
        jax.random.key(8), 4, 4, 10_000, batch=(4 * runs,), family="laplace", snr_db=20
    )
    for name, (y, a, _) in trials.items():
        mixture = jaxica.identify(y, a.shape[-1])
        stated, real = np.degrees(jaxica.standard_errors(y, mixture)), degrees(a, mixture.mixing)
        print(
            f"{name:24}{np.linalg.norm(stated[mixture.ok]) / np.linalg.norm(real[mixture.ok]):.2f}",
            flush=True,
        )


def counts(runs):
    print("Counted right: 5 sensors, sparse sources, 50000 samples, 20 dB")
    for n_sources in range(9):
        key = jax.random.key(100 + n_sources)
        y = simulate.mixture(key, 5, n_sources, 50_000, batch=(runs,), snr_db=20).y
        y = y if n_sources else jax.random.normal(key, y.shape)
        print(f"R = {n_sources}: {np.mean(jaxica.count_sources(y) == n_sources):.0%}", flush=True)


def speech(runs):
    if not os.environ.get("JAXICA_DATA"):
        return print("Skipped: set JAXICA_DATA to the folder of real recordings")
    import soundfile

    rng, paths = np.random.default_rng(9), sorted(Path(os.environ["JAXICA_DATA"]).glob("speech/*.flac"))
    talkers = np.array([soundfile.read(path)[0][:160_000] for path in paths])
    for n_sensors, n_sources in (3, 4), (4, 6):
        a = problems.columns(rng, runs, n_sensors, n_sources)
        y = a @ np.array([rng.permutation(talkers / talkers.std(1, keepdims=True))[:n_sources] for _ in a])
        estimates = (
            np.array([reference.identify(x, n_sources) for x in y]),
            jaxica.identify(y, n_sources).mixing,
        )
        printed, ours = (np.median(degrees(a, estimate)) for estimate in estimates)
        print(f"Speech ({n_sensors},{n_sources}): median degrees {printed:.1f} as printed, {ours:.1f} ours")


def main():
    parts, args = choose(__doc__, [algebra, search, extreme, status, errors, counts, speech], runs=50)
    for part in parts:
        part(args.runs)


if __name__ == "__main__":
    main()
