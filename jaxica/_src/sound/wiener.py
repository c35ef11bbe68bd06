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
    p = jnp.pad(power, ((1, 1), (0, 0), (1, 1)), mode="edge")
    p = (p[1:-1] + _TIME * (p[:-2] + p[2:])) / (1 + 2 * _TIME)
    return (p[..., 1:-1] + _FREQUENCY * (p[..., :-2] + p[..., 2:])) / (1 + 2 * _FREQUENCY)


def _solve(basis: Array, weight: Array, x: Array) -> tuple[Array, Array]:
    """`H x` and the diagonal of `H = B^T (B diag(weight) B^T)^-1 B`, for each bin's `weight`.

    Gauss-Jordan elimination, as a loop: XLA would fuse written-out steps so that each repeats the last.
    """
    size = len(basis)
    pairs = (basis[:, None] * basis).reshape(size**2, -1)
    gram = (pairs @ weight).reshape(size, size, -1)
    identity = jnp.broadcast_to(jnp.eye(size, dtype=gram.dtype)[..., None], gram.shape)

    def step(k: int, table: Array) -> Array:
        row = table[k] / table[k, k]
        return jnp.where((jnp.arange(size) == k)[:, None, None], row, table - table[:, k, None] * row)

    table = jnp.concatenate([gram, identity, jnp.tensordot(basis, x, 1)], 1)
    table = jax.lax.fori_loop(0, size, step, table)
    return jnp.tensordot(basis.T, table[:, -2:], 1), pairs.T @ table[:, size:-2].reshape(size**2, -1)


def _posterior(s: Array, rows: Array, null: Array, variance: Array) -> tuple[Array, Array]:
    """Mean and variance of independent Gaussian sources known to lie in `s + span(null)`.

    The mean is the point of least `sum |s_r|^2 / variance_r`. `rows` spans the rest of the space, and
    the work is done in the smaller of the two. `s` is `(R, 2, bins)`: real and imaginary parts.
    """
    if len(null) <= len(rows):
        excess, uncertainty = _solve(null, 1 / variance, s / variance[:, None])
        return s - excess, jnp.maximum(uncertainty, 0)
    dual, known = _solve(rows, variance, s)
    return variance[:, None] * dual, jnp.maximum(variance - variance * (variance * known), 0)


@jax.jit(static_argnums=4)
@own_settings
def _filter_block(block: Array, inverse: Array, rows: Array, null: Array, frame: int) -> Array:
    linear = inverse @ block
    if len(null) == 0:
        return linear
    spectrum = stft(linear, frame).swapaxes(0, 1)
    start = jnp.stack([spectrum.real, spectrum.imag], 2)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        s, uncertainty = state
        variances = _smooth(short_sum(s**2, 2) + uncertainty)

        def one_frame(s_and_variance: tuple[Array, Array]) -> tuple[Array, Array]:
            s, variance = s_and_variance
            # The floor keeps the pivots positive in float32. A fused sum would be repeated for each source.
            floor = jnp.full(len(s), 1e-6, variance.dtype) @ variance + 1e-20
            return _posterior(s, rows, null, variance + floor)

        return jax.lax.map(one_frame, (start, variances))  # a frame fits in the cache

    s, _ = jax.lax.fori_loop(0, _ITERATIONS, step, (start, jnp.zeros_like(spectrum.real)))
    return istft(jax.lax.complex(s[:, :, 0], s[:, :, 1]).swapaxes(0, 1), frame)


def extract(recording: Recording, mixing: np.ndarray) -> np.ndarray:
    """`(R, samples)` in the recording's units. Where `mixing` has a left inverse, that is the filter."""
    u, singular, vt = np.linalg.svd(mixing)
    rank = int(np.sum(singular > 1e-4 * singular.max(initial=0)))
    inverse = (vt[:rank].T / singular[:rank] @ u[:, :rank].T).astype(np.float32)
    rows, null = np.split(vt.astype(np.float32), [rank])
    wide = recording.samples.dtype.itemsize > 2 and recording.samples.dtype != np.float32
    sources = np.empty((mixing.shape[1], recording.samples.shape[1]), np.float64 if wide else np.float32)
    for span, block, _ in recording.blocks():
        filtered = np.asarray(_filter_block(block, inverse, rows, null, recording.frame), np.float64)
        sources[:, span] = (
            recording.scale * filtered[:, MARGIN * recording.frame :][:, : span.stop - span.start]
        )
    return sources
