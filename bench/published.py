"""The published experiment (De Lathauwer, Castaing and Cardoso 2007, Figure 1): `python -m bench.published`.

Five or six QPSK emitters reach a circular array of four antennas. SNR is the mean signal power over the
noise power at a sensor.
"""

import argparse
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxica
from jaxica import metrics, simulate

ELEVATION = np.pi * np.array([0.3, 0.3, 0.4, 0, 0.1, 0.6])
AZIMUTH = np.pi * np.array([0.7, 0.9, 0.6, 0.8, 0.6, 0.2])
# Read from the published plot, to about 0.5 dB.
PUBLISHED = {5: {0: -10, 5: -20.3, 10: -23.7, 20: -25.3}, 6: {0: -7.4, 5: -14.3, 10: -20.3, 20: -22.1}}
AS_PRINTED = {"method": "phi", "refine": None, "whiten": False}


def simulation(key, n_sources, snr_db, runs, coloured=False):
    mixing = simulate.steering(simulate.circular_array(4), AZIMUTH[:n_sources], ELEVATION[:n_sources])
    mixing = jnp.broadcast_to(mixing, (runs, 4, n_sources))
    if not coloured:
        return simulate.mix(key, mixing, 5000, family="qpsk", snr_db=snr_db)
    key, other = jax.random.split(key)
    clean = simulate.mix(key, mixing, 5000, family="qpsk")
    colour = np.linalg.cholesky(0.7 ** np.abs(np.arange(4)[:, None] - np.arange(4)))
    noise = colour @ simulate.sources(other, "gaussian", clean.y.shape, complex=True)
    return clean._replace(y=clean.y + (n_sources / 4 * 10 ** (-snr_db / 10)) ** 0.5 * noise)


def error_db(truth, estimate):
    return 20 * float(np.log10(np.mean(metrics.relative_error(truth, estimate))))


def main():
    import matplotlib.pyplot as plt

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("bench/results/published.png"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", jaxica.IdentificationWarning)
    snrs = range(0, 31, 5)
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    print(f"{'SNR, dB':40}" + "".join(f"{snr:7}" for snr in snrs))
    for axis, (n_sources, published) in zip(axes, PUBLISHED.items(), strict=True):
        axis.plot(list(published), list(published.values()), "ko", label="published")
        for coloured in False, True:
            keys = jax.random.split(jax.random.key(2007 + n_sources), len(snrs))
            trials = [
                simulation(k, n_sources, snr, args.runs, coloured) for k, snr in zip(keys, snrs, strict=True)
            ]
            for name, options, colour in ("as printed", AS_PRINTED, "C0"), ("defaults", {}, "C1"):
                curve = [
                    error_db(t.mixing, jaxica.identify(t.y, n_sources, **options).mixing) for t in trials
                ]
                label = name + ", coloured noise" * coloured
                print(f"{f'R = {n_sources}, {label}':40}" + "".join(f"{x:7.1f}" for x in curve))
                axis.plot(snrs, curve, colour + (":" if coloured else "-"), label=label)
        axis.set(title=f"{n_sources} sources, 4 antennas", xlabel="SNR, dB")
    axes[0].set_ylabel("relative error, dB")
    axes[0].legend()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=120)


if __name__ == "__main__":
    main()
