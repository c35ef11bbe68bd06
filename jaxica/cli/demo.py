"""`jaxica demo`: the main job, on mixtures whose answer is known."""

import time
import warnings

import jax
import numpy as np

from jaxica import IdentificationWarning, identify, metrics, simulate
from jaxica.cli.report import OK

_SENSORS, _SOURCES, _SAMPLES = 4, 6, 10_000
_COLUMNS = np.hstack([np.eye(4), [[0.5, 0.5], [0.5, -0.5], [0.5, 0.5], [0.5, -0.5]]])


def demo(n_mixtures: int) -> int:
    print(
        f"{n_mixtures} mixtures of {_SOURCES} sparse sources in {_SENSORS} sensors, {_SAMPLES} samples each"
    )
    # The columns of a random matrix may nearly coincide, so these are random turns of well spread ones.
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(n_mixtures, _SENSORS, _SENSORS)))[0]
    truth = jax.jit(lambda a: simulate.mix(jax.random.key(0), a, _SAMPLES))(turns @ _COLUMNS)
    seconds = []
    for _ in range(2):
        jax.block_until_ready(truth)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
            mixture = jax.block_until_ready(identify(truth.y, _SOURCES))
        seconds.append(time.perf_counter() - start)
    degrees = np.degrees(np.asarray(metrics.angular_error(truth.mixing, mixture.mixing)))
    print(f"column error: median {np.median(degrees):.2f} degrees, 90% below {np.quantile(degrees, 0.9):.2f}")
    print(f"ok: {np.asarray(mixture.ok).mean():.1%}")
    print(f"throughput: {n_mixtures / seconds[1]:.0f} mixtures/s (first call: {seconds[0]:.1f} s)")
    return OK
