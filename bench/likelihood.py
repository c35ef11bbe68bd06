"""What `refine="likelihood"` gains: `python -m bench.likelihood [--runs N] [PART ...]`."""

import time

import jax
import numpy as np
from scipy import signal

import jaxica
from bench.harness import choose
from bench.published import PUBLISHED, error_db, simulation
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
        for snr in 10, 20:
            y, a, sources = simulation(jax.random.key(10 * snr + n_sources), n_sources, snr, runs)
            default, refined = jaxica.identify(y, n_sources), refine(y, n_sources)
            print(
                f"{n_sources}{snr:5}{curve[snr]:11.1f}{error_db(a, default.mixing):9.1f}"
                f"{error_db(a, refined.mixing):12.1f}"
                f"{symbol_errors(sources, jaxica.separate(y, default)):12.1e}"
                f"{symbol_errors(sources, jaxica.separate(y, refined)):15.1e}"
            )


def symbol_errors(sources, estimate, levels=4):
    """The share of symbols nearer in phase to another of `levels`, after the best order and phase."""
    matched = metrics.match_columns(sources.mT, estimate.mT).mT
    return float(np.mean(np.abs(np.angle(matched * sources.conj())) > np.pi / levels))


def emitters(rng, shape):
    """Signals of about unit power by name, each with its number of phases, or 0 if it has no symbols."""

    def keyed(levels):
        return np.exp(2j * np.pi * rng.integers(levels, size=shape) / levels)

    carriers = np.exp(2j * np.pi * rng.uniform(-0.002, 0.002, (*shape[:-1], 1)) * np.arange(shape[-1]))
    pulses = signal.resample_poly(keyed(4)[..., : shape[-1] // 4], 4, 1, axis=-1)
    message = signal.lfilter([0.1], [1, -0.9], rng.normal(size=shape))
    return {
        "QPSK": (keyed(4), 4),
        "QPSK, offsets": (keyed(4) * carriers, 4),
        "8-PSK": (keyed(8), 8),
        "pulse-shaped": (pulses, 0),
        "pulses, offsets": (pulses * carriers, 0),
        "FM": (np.exp(1j * np.cumsum(message, -1)), 0),
    }


def radio(runs):
    print("Six emitters on a line of four antennas at 25 dB, each figure for the default and the likelihood")
    print("signal          median degrees  symbol errors  median SI-SDR     ok  ok yet over 30")
    rng = np.random.default_rng(25)
    for label, (sources, levels) in emitters(rng, (runs, 6, SAMPLES)).items():
        sines = np.linspace(-0.8, 0.8, 6) + rng.uniform(-0.04, 0.04, (runs, 1, 6))
        a = np.exp(1j * np.pi * np.arange(4)[:, None] * sines) / 2
        noise = (0.75 * 10**-2.5) ** 0.5 * rng.normal(size=(runs, 4, SAMPLES, 2)) @ [1, 1j]
        y = (a @ sources + noise).astype(np.complex64)
        mixtures = jaxica.identify(y, 6), refine(y, 6)
        estimates = [jaxica.separate(y, mixture) for mixture in mixtures]
        row = [degrees(a, mixture.mixing) for mixture in mixtures]
        row += [symbol_errors(sources, x, levels) if levels else np.nan for x in estimates]
        row += [np.median(metrics.si_sdr(sources, x)) for x in estimates]
        ok, worst = mixtures[1].ok, np.degrees(metrics.angular_error(a, mixtures[1].mixing)).max(1)
        print(
            f"{label:16}"
            + "{:7.2f}{:7.2f}{:8.3f}{:7.3f}{:8.1f}{:7.1f}".format(*row)
            + f"{ok.mean():7.0%}{(ok & (worst > 30)).mean():8.0%}"
        )


def overcomplete(runs):
    print("Six sources on four sensors, random mixtures: median column error, degrees; shares")
    print("family      SNR  default  likelihood  refined    ok  ok yet over 30")
    for family in FAMILIES:
        snr = 20 if family in ("qpsk", "qam16", "bpsk") else 30
        y, a, _ = draw(family, 4, 6, snr, runs)
        default, refined = jaxica.identify(y, 6), refine(y, 6)
        wrong = np.degrees(metrics.angular_error(a, refined.mixing)).max(1) > 30
        print(
            f"{name(family):12}{snr:3}{degrees(a, default.mixing):9.2f}{degrees(a, refined.mixing):12.2f}"
            f"{refined.posterior.improved.mean():9.0%}{refined.ok.mean():6.0%}"
            f"{(refined.ok & wrong).mean():8.0%}"
        )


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
    print("Six real sources on six sensors at 30 dB: median column error, degrees")
    print("family         FastICA  Picard-O    Picard   default  likelihood")
    for family in FAMILIES[2:]:
        y, a, _ = draw(family, 6, 6, 30, runs)
        estimates = [np.stack([peer(np.asarray(member, float)) for member in y]) for peer in peers]
        estimates += [jaxica.identify(y, 6).mixing, refine(y, 6).mixing]
        print(f"{name(family):12}" + "".join(f"{degrees(a, e):10.3f}" for e in estimates))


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
    def seconds(function, y):
        start = time.perf_counter()
        jax.block_until_ready(function(y, 6))
        return time.perf_counter() - start

    print(
        "One (4, 6) mixture: median warm milliseconds, and the seconds of the first call, which may compile"
    )
    print("family         NumPy  likelihood  ratio  first call")
    for family in "sparse", "uniform", "laplace", "qpsk":
        ys = np.asarray(draw(family, 4, 6, 20, runs).y)
        first = seconds(refine, ys[0])
        baseline, ours = (1e3 * np.median([seconds(f, y) for y in ys]) for f in (reference.identify, refine))
        print(f"{family:12}{baseline:8.1f}{ours:12.1f}{ours / baseline:7.0f}{first:12.1f}")


def main():
    parts, args = choose(__doc__, [published, radio, overcomplete, square, errors, speed], runs=16)
    for part in parts:
        part(args.runs)


if __name__ == "__main__":
    main()
