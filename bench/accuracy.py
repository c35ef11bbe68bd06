"""Success rates: `python -m bench.accuracy [PART ...]`."""

import os
from pathlib import Path

import jax
import numpy as np

import jaxica
from bench.harness import choose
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
    parts, args = choose(__doc__, [algebra, search, extreme, speech], runs=50)
    for part in parts:
        part(args.runs)


if __name__ == "__main__":
    main()
