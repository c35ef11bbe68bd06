"""Recordings that are not ideal, with their true columns. Each kind is a function of `(rng, size)`."""

import numpy as np
from scipy import signal

from tests.problems import columns, gaussian, sparse


def ringing(rng, drive, radius):
    """Each source has a resonance of its own."""
    n_sources, sources = drive.shape[-2], np.empty_like(drive)
    for index in np.ndindex(drive.shape[:-1]):
        angle = np.pi * (index[-1] + 0.5 + rng.uniform(-0.25, 0.25)) / n_sources
        sources[index] = signal.lfilter(
            [1], np.poly(radius * np.exp([1j * angle, -1j * angle])), drive[index]
        )
    return sources / sources.std(-1, keepdims=True)


def swelling(rng, shape, complex=False):
    """Gaussian sources whose levels wander, each in its own way."""
    levels = signal.resample(rng.normal(size=(*shape[:-1], 21)), shape[-1], axis=-1)
    return gaussian(rng, shape, complex) * np.exp(0.7 * levels - 0.5)


LAWS = {
    "modes": lambda rng, shape: ringing(rng, gaussian(rng, shape), 0.96),
    "decays": lambda rng, shape: ringing(
        rng, rng.uniform(1, 2, shape) * (np.arange(shape[-1]) == 300), 0.995
    ),
    "swelling": swelling,
    "sparse": sparse,
    "laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "uniform": lambda rng, shape: 12**0.5 * (rng.random(shape) - 0.5),
    "bpsk": lambda rng, shape: rng.choice([-1.0, 1], shape),
    "pam": lambda rng, shape: rng.choice([-3, -1, 1, 3], shape) / 5**0.5,
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "pulses": lambda rng, shape: ((rng.random(shape) < 0.21) - 0.21) / 0.41,  # these three have no kurtosis
    "ternary": lambda rng, shape: rng.choice([-1, 0, 0, 0, 0, 1], shape) * 3**0.5,
    "keyed": lambda rng, shape: 1j ** rng.integers(4, size=shape) * rng.choice([0, 2**0.5], shape),
    "student": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "rare": lambda rng, shape: gaussian(rng, shape) * (rng.random(shape) < 0.01) * 10,
    "qpsk": lambda rng, shape: 1j ** rng.integers(4, size=shape),
    "gaussian": gaussian,
    "smooth": lambda rng, shape: signal.lfilter([0.2], [1, -0.98], gaussian(rng, shape)),
}


def kind(n_sensors, n_sources, n_samples, law, snr_db=30, *changes, complex=None):
    """Each of the `changes` is a function `(rng, y)` of one finished recording."""
    complex = law in ("qpsk", "keyed") if complex is None else complex

    def draw(rng, size):
        a = columns(rng, size, n_sensors, n_sources, complex=complex)
        y = a @ LAWS[law](rng, (size, n_sources, n_samples))
        deviation = (n_sources / n_sensors / (1 + complex)) ** 0.5 * 10 ** (-snr_db / 20)
        y += deviation * gaussian(rng, y.shape, complex)
        for change in changes:
            y = np.array([change(rng, member) for member in y])
        return y, a

    return draw


def bursts(count, length, size):
    """Of noise on one sensor each, `size` times the recording's deviation. A spike has length 1."""

    def change(rng, y):
        deviation = y.std()
        for start in rng.integers(y.shape[1] - length, size=count):
            noise = gaussian(rng, length, np.iscomplexobj(y))
            y[rng.integers(len(y)), start : start + length] += size * deviation * noise / np.abs(noise).mean()
        return y

    return change


def jammer(level_db):
    def change(rng, y):
        direction = columns(rng, len(y), 1, complex=np.iscomplexobj(y))
        return y + direction * gaussian(rng, y.shape[1], np.iscomplexobj(y)) * 10 ** (level_db / 20)

    return change


def held(length):
    return lambda _, y: np.repeat(y, length, -1)


def gain_step(_, y):
    return y * np.where(np.arange(y.shape[1]) < y.shape[1] // 3, 2, 1)


def fade(_, y):
    return y * np.linspace(1, 0.2, y.shape[1])


def dropout(rng, y):
    return y * ((np.arange(y.shape[1]) / y.shape[1] - rng.uniform(0, 0.8)) % 1 > 0.2)


def drift(rng, y):
    return y + gaussian(rng, (len(y), 1)) * np.linspace(-2, 2, y.shape[1])


KINDS = {
    "(4,6) sparse": kind(4, 6, 5000, "sparse"),
    "(4,6) Laplace": kind(4, 6, 20_000, "laplace"),
    "(4,6) Student t3": kind(4, 6, 20_000, "student"),
    "(4,6) QPSK": kind(4, 6, 5000, "qpsk", 20),
    "(4,6) each sample held for 4": kind(4, 6, 10_000, "sparse", 30, held(4)),
    "(4,6) a spike": kind(4, 6, 20_000, "sparse", 30, bursts(1, 1, 50)),
    "(4,6) a burst": kind(4, 6, 20_000, "sparse", 30, bursts(1, 100, 10)),
    "(4,6) complex impulses": kind(4, 6, 5000, "qpsk", 20, bursts(3, 1, 30)),
    "(4,6) Gaussian, a step in gain": kind(4, 6, 20_000, "gaussian", 30, gain_step),
    "(4,6) QPSK, a fade": kind(4, 6, 5000, "qpsk", 20, fade),
    "(4,4) QPSK, a dropout": kind(4, 4, 5000, "qpsk", 30, dropout),
    "(4,4) Laplace": kind(4, 4, 5000, "laplace"),
    "(4,4) each sample held for 4": kind(4, 4, 5000, "laplace", 30, held(4)),
    "(4,4) 1% active": kind(4, 4, 5000, "rare", 40),
    "(8,8) five spikes": kind(8, 8, 5000, "laplace", 30, bursts(5, 1, 8)),
    "(4,4) a burst": kind(4, 4, 5000, "laplace", 30, bursts(1, 150, 10)),
    "(4,4) noise at 5 dB": kind(4, 4, 5000, "laplace", 5),
    "(4,3) a jammer at 10 dB": kind(4, 3, 20_000, "qpsk", 20, jammer(10)),
    "(4,4) 300 samples": kind(4, 4, 300, "laplace"),
    "(4,4) smooth Gaussian": kind(4, 4, 5000, "smooth"),
    "(4,4) a drift": kind(4, 4, 5000, "laplace", 30, drift),
}
