"""The tables of `docs/trust.md`: `python -m bench.trust [PART ...]`."""

import numpy as np

import jaxica
from bench.harness import choose
from tests.problems import degrees
from tests.recordings import KINDS, kind


def recordings(runs):
    print("| recording | median | within 10° | `ok` of those | `ok` yet over 30° | ratio | set aside |")
    print("|---" * 7 + "|")
    for name, draw in KINDS.items():
        y, a = draw(np.random.default_rng(0), runs)
        mixture = jaxica.identify(y, a.shape[-1])
        real, ok = degrees(a, mixture.mixing), np.asarray(mixture.ok)
        good, wrong = real.max(1) < 10, real.max(1) > 30
        passed = f"{ok[good].mean():.0%}" if good.any() else ""
        ratio = (
            f"{np.degrees(np.linalg.norm(mixture.errors[ok])) / np.linalg.norm(real[ok]):.2f}"
            if ok.any()
            else ""
        )
        cells = f"{np.median(real):.2g}°", f"{good.mean():.0%}", passed, f"{(ok & wrong).mean():.1%}", ratio
        print(f"| {name} | {' | '.join(cells)} | {mixture.outliers.mean():.0f} |", flush=True)


def counts(runs):
    print("| sources | too few | right | too many | right and `ok` | `ok` yet 10° from every source | 20° |")
    print("|---" * 7 + "|")
    sparse = [(5, r, 50_000, "sparse") for r in (2, 5, 8)]
    others = [(4, 6, 20_000, law) for law in ("laplace", "student", "cauchy")]
    short = [(4, r, 5000, law) for law in ("laplace", "uniform", "qpsk") for r in (4, 6)]
    for n_sensors, n_sources, n_samples, law in [(4, 4, 20_000, "gaussian"), *sparse, *others, *short]:
        y, a = kind(n_sensors, n_sources, n_samples, law, 20)(np.random.default_rng(7), runs // 2)
        mixture = jaxica.identify(y, "auto")
        off = np.sign(mixture.n_sources - n_sources * (law != "gaussian"))
        nearest = np.abs(a.conj().mT @ np.asarray(mixture.mixing)).max(1).clip(0, 1)
        worst = np.degrees(np.arccos(nearest), where=nearest > 0, out=0 * nearest).max(1) * mixture.ok
        cases = off < 0, off == 0, off > 0, (off == 0) & mixture.ok, worst > 10, worst > 20
        shares = " | ".join(f"{x.mean():.0%}" for x in cases)
        print(f"| ({n_sensors},{n_sources}) {law}, {n_samples} samples | {shares} |", flush=True)


if __name__ == "__main__":
    parts, args = choose(__doc__, [recordings, counts], runs=200)
    for part in parts:
        part(args.runs)
