"""What `refine="likelihood"` gains: `python -m bench.likelihood [--runs N] [PART ...]`."""

import time

import jax
import numpy as np

import jaxica
from bench.harness import choose
from bench.published import AS_PRINTED, PUBLISHED, error_db, simulation
from jaxica import metrics, simulate
from tests import reference

SAMPLES = 5000
MIXED = ("laplace", "uniform", "sparse", "bpsk")
FAMILIES = ("qpsk", "qam16", "uniform", "sparse", "bpsk", "laplace", "exponential", MIXED)


def refine(y, n_sources):
    return jaxica.identify(y, n_sources, refine="likelihood")


def degrees(truth, estimate):
    return float(np.degrees(np.median(metrics.angular_error(truth, estimate))))


def draw(family, n_sensors, n_sources, snr_db, runs):
    key = jax.random.key(100 * n_sensors + 10 * n_sources + FAMILIES.index(family))
    options = {"family": family, "snr_db": snr_db, "complex": family in ("qpsk", "qam16")}
    return simulate.mixture(key, n_sensors, n_sources, SAMPLES, batch=(runs,), **options)


def name(family):
    return "mixed" if family == MIXED else family


def published(runs):
    print("The published experiment: relative error, dB; symbol error rate")
    print("R  SNR  published  default  likelihood  linear SER  posterior SER")
    for n_sources, curve in PUBLISHED.items():
        for snr, printed in curve.items():
            y, a, sources = simulation(jax.random.key(10 * snr + n_sources), n_sources, snr, runs)
            default, refined = jaxica.identify(y, n_sources), refine(y, n_sources)
            print(
                f"{n_sources}{snr:5}{printed:11.1f}{error_db(a, default.mixing):9.1f}"
                f"{error_db(a, refined.mixing):12.1f}"
                f"{symbol_errors(sources, jaxica.separate(y, default)):12.1e}"
                f"{symbol_errors(sources, jaxica.separate(y, refined)):15.1e}"
            )


def symbol_errors(sources, estimate):
    """The share of QPSK symbols in the wrong quadrant, after the best order and phase."""
    matched = metrics.match_columns(sources.mT, estimate.mT).mT
    return float(np.mean((matched.real * sources.real <= 0) | (matched.imag * sources.imag <= 0)))


def overcomplete(runs):
    print("Random mixtures: median column error, degrees; share refined")
    print("family       J  R  SNR  as printed  default  likelihood  refined")
    for n_sensors, n_sources in (4, 6), (3, 4):
        for family in FAMILIES:
            snr = 20 if family in ("qpsk", "qam16", "bpsk") else 30
            y, a, sources = draw(family, n_sensors, n_sources, snr, runs)
            printed, default = (jaxica.identify(y, n_sources, **options) for options in (AS_PRINTED, {}))
            refined = refine(y, n_sources)
            print(
                f"{name(family):12}{n_sensors:2}{n_sources:3}{snr:5}{degrees(a, printed.mixing):12.2f}"
                f"{degrees(a, default.mixing):9.2f}{degrees(a, refined.mixing):12.2f}"
                f"{np.mean(refined.posterior.improved):9.0%}"
            )
            if family == "qpsk":
                linear, posterior = (
                    symbol_errors(sources, jaxica.separate(y, m)) for m in (default, refined)
                )
                print(f"  symbol error rate: linear {linear:.1e}, posterior mean {posterior:.1e}")


def square(runs):
    from picard import picard
    from sklearn.decomposition import FastICA

    def picard_mixing(y, ortho):
        whitener, unmixing, _ = picard(y, ortho=ortho, extended=True, random_state=0)
        return np.linalg.inv(unmixing @ whitener)

    peers = [
        lambda y: FastICA(random_state=0).fit(y.T).mixing_,
        lambda y: picard_mixing(y, True),
        lambda y: picard_mixing(y, False),
    ]
    print("Six real sources on six sensors: median column error, degrees")
    print("family       SNR  FastICA  Picard-O   Picard  default  likelihood")
    for snr in None, 30:
        for family in FAMILIES[2:]:
            y, a, _ = draw(family, 6, 6, snr, runs)
            estimates = [np.stack([peer(np.asarray(member, float)) for member in y]) for peer in peers]
            estimates += [jaxica.identify(y, 6).mixing, refine(y, 6).mixing]
            print(f"{name(family):12}{snr or '-':>4}" + "".join(f"{degrees(a, e):10.3f}" for e in estimates))


def errors(runs):
    print("Stated over real error of a (4, 6) mixture: median over the `ok` ones")
    trials = {"published": simulation(jax.random.key(0), 6, 20, runs)}
    trials |= {family: draw(family, 4, 6, 30, runs) for family in ("sparse", "uniform", "laplace")}
    for label, (y, a, _) in trials.items():
        mixture = refine(y, 6)
        stated, real = jaxica.standard_errors(y, mixture), metrics.angular_error(a, mixture.mixing)
        ratio = np.linalg.norm(stated, axis=-1) / np.linalg.norm(real, axis=-1)
        print(f"{label:12}{np.median(ratio[np.asarray(mixture.ok)]):6.2f}")


def speed(runs):
    def milliseconds(function, ys):
        def once(y):
            start = time.perf_counter()
            jax.block_until_ready(function(y, 6))
            return 1e3 * (time.perf_counter() - start)

        once(ys[0])
        return np.median([once(y) for y in ys])

    print("One (4, 6) mixture, warm: median milliseconds")
    print("family         NumPy  likelihood  ratio")
    for family in "sparse", "uniform", "laplace", "qpsk":
        ys = np.asarray(draw(family, 4, 6, 20, runs).y)
        baseline, ours = milliseconds(reference.identify, ys), milliseconds(refine, ys)
        print(f"{family:12}{baseline:8.1f}{ours:12.1f}{ours / baseline:7.0f}")


def main():
    parts, args = choose(__doc__, [published, overcomplete, square, errors, speed], runs=16)
    for part in parts:
        part(args.runs)


if __name__ == "__main__":
    main()
