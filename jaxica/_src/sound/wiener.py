"""From a known mixing matrix to the sources: a Wiener filter whose variances are learnt by EM."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.numerics.linalg import short_sum
from jaxica._src.numerics.precision import own_settings
from jaxica._src.sound.recording import MARGIN, Recording, istft, stft

_ITERATIONS = 16
_TIME, _FREQUENCY = 1.0, 0.3  # the weight of a bin's neighbours in its variance


def _smooth(power: Array) -> Array:
    p = jnp.pad(power, ((0, 0), (1, 1), (1, 1)), mode="edge")
    p = (p[:, 1:-1] + _TIME * (p[:, :-2] + p[:, 2:])) / (1 + 2 * _TIME)
    return (p[..., 1:-1] + _FREQUENCY * (p[..., :-2] + p[..., 2:])) / (1 + 2 * _FREQUENCY)


def _posterior(s: Array, null: Array, variance: Array) -> tuple[Array, Array]:
    """Mean and variance of independent Gaussian sources known to lie in `s + span(null)`.

    The mean is the point of least `sum |s_r|^2 / variance_r`. Gram-Schmidt in that metric finds it with
    elementwise operations alone, and without squaring the condition number.
    """
    uncertainty = jnp.zeros_like(variance)
    basis = list(null[..., None, None])
    while basis:
        n = basis.pop()
        n = n * jax.lax.rsqrt(short_sum(n * n / variance))
        dual = n / variance
        s = s - n * short_sum(dual * s)
        basis = [other - n * short_sum(dual * other) for other in basis]
        uncertainty += n * n
    return s, uncertainty


@jax.jit(static_argnums=3)
@own_settings
def _filter_block(block: Array, inverse: Array, null: Array, frame: int) -> Array:
    linear = inverse @ block
    if len(null) == 0:
        return linear
    start = stft(linear, frame)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        s, uncertainty = state
        variance = _smooth(s.real**2 + s.imag**2 + uncertainty)
        return _posterior(start, null, variance + 1e-6 * short_sum(variance) + 1e-20)

    s, _ = jax.lax.fori_loop(0, _ITERATIONS, step, (start, jnp.zeros_like(start.real)))
    return istft(s, frame)


def extract(recording: Recording, mixing: np.ndarray) -> np.ndarray:
    """`(R, samples)` in the recording's units. Where `mixing` has a left inverse, that is the filter."""
    u, singular, vt = np.linalg.svd(mixing)
    rank = int(np.sum(singular > 1e-4 * singular.max(initial=0)))
    inverse = (vt[:rank].T / singular[:rank] @ u[:, :rank].T).astype(np.float32)
    null = vt[rank:].astype(np.float32)
    wide = recording.samples.dtype.itemsize > 2 and recording.samples.dtype != np.float32
    sources = np.empty((mixing.shape[1], recording.samples.shape[1]), np.float64 if wide else np.float32)
    for span, block, _ in recording.blocks():
        filtered = np.asarray(_filter_block(block, inverse, null, recording.frame), np.float64)
        sources[:, span] = (
            recording.scale * filtered[:, MARGIN * recording.frame :][:, : span.stop - span.start]
        )
    return sources
