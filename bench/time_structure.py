"""The tables of `docs/time-structure.md`: `python -m bench.time_structure [PART ...]`."""

from functools import partial

import numpy as np

import jaxica
from bench import peers
from bench.harness import choose, timed
from tests import problems
from tests.problems import degrees
from tests.recordings import bursts, jammer, kind

KINDS = {
    "(4,6) modes": ("spectra", kind(4, 6, 5000, "modes", 20)),
    "(4,6) modes, spikes": ("spectra", kind(4, 6, 5000, "modes", 20, bursts(3, 1, 30))),
    "(4,6) modes, a white jammer": ("spectra", kind(4, 6, 5000, "modes", 20, jammer(0))),
    "(4,6) free decays": ("spectra", kind(4, 6, 5000, "decays", 20)),
    "(4,6) equal spectra": ("spectra", kind(4, 6, 5000, "smooth", 20)),
    "(4,6) swelling": ("envelopes", kind(4, 6, 5000, "swelling", 20)),
    "(4,6) white": ("envelopes", kind(4, 6, 5000, "gaussian", 20)),
    "(5,9) modes": ("spectra", kind(5, 9, 10_000, "modes", 20)),
    "(8,8) modes": ("spectra", kind(8, 8, 5000, "modes", 20)),
}


def recordings(runs):
    print("| recording | median | within 10° | `ok` | `ok` yet over 30° | ratio | ms | other method |")
    for name, (statistics, draw) in KINDS.items():
        y, a = draw(np.random.default_rng(0), runs)
        y, n = y.astype(np.float32), a.shape[-1]
        mixture, _, seconds = timed(lambda y=y, n=n, s=statistics: jaxica.identify(y, n, statistics=s), 0)
        real, ok = degrees(a, mixture.mixing), np.asarray(mixture.ok)
        ratio = (
            f"{np.degrees(np.linalg.norm(mixture.errors[ok])) / np.linalg.norm(real[ok]):.1f}"
            if ok.any()
            else ""
        )
        other = [peers.sobi(x) for x in y] if n == y.shape[1] else jaxica.identify(y, n).mixing
        shares = (f"{x.mean():.0%}" for x in (real.max(1) < 10, ok, ok & (real.max(1) > 30)))
        cells = f"{np.median(real):.2g}°", *shares, ratio, f"{1e3 * seconds / runs:.1f}"
        print(f"| {name} | {' | '.join(cells)} | {np.median(degrees(a, other)):.2g}° |", flush=True)


def matrices(_):
    from pyriemann.geometry.ajd import ajd_pham, uwedge

    print("| sets of covariances | ours, ms | error | against `uwedge` | against `ajd_pham` |")
    rng = np.random.default_rng(0)
    for n, count in (4, 20), (8, 20), (16, 40):
        a = problems.columns(rng, 512, 1, n, n)
        x = a @ (np.exp(rng.normal(size=(512, count, n, 1)) / 2) * rng.normal(size=(512, count, n, 200)))
        m = x @ x.mT / 200
        found, _, seconds = timed(partial(jaxica.decompose_matrices, m.astype(np.float32), n))
        cells = [f"{seconds / 0.512:.2g}", f"{np.median(degrees(a[:16, 0], found.mixing[:16])):.1f}°"]
        for peer in uwedge, ajd_pham:
            w, _, theirs = timed(lambda m=m, peer=peer: [peer(each)[0] for each in m[:16]], 0.5)
            cells.append(
                f"{32 * theirs / seconds:.0f}x, {np.median(degrees(a[:16, 0], np.linalg.inv(w))):.1f}°"
            )
        print(f"| 512 x {count} x {n} x {n} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts, args = choose(__doc__, [recordings, matrices], runs=96)
    for part in parts:
        part(args.runs)
