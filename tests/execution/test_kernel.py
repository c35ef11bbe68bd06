"""Kernels run on the device if there is one for them, and otherwise on a block of threads in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxica
from jaxica._src.execution import dispatch, schedule, tiles
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.kernel import batch, mosaic
from jaxica._src.numerics.precision import own_settings
from tests import problems
from tests.execution import block


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    kernels, launch = [], mosaic.launch if batch.has_kernels() else block.launch
    monkeypatch.setattr(
        mosaic, "launch", lambda kernel, *args: kernels.append(kernel) or launch(kernel, *args)
    )
    return kernels


def in_a_kernel(function, *args):
    jaxpr = jax.make_jaxpr(own_settings(function))(*(x[0] for x in args))
    return [np.asarray(x) for x in jax.jit(partial(batch.on_blocks, jaxpr))(*args)]


def numbers(x, n):
    a, k = x.real, (x.real * 3).astype(int)
    return (
        (x * x[::-1] - 1) / (x + 9) + x.conj() ** 3 + (x + 9) ** -2 + jnp.sign(x) * jnp.abs(x),
        jnp.exp(a) + jnp.log1p(a**2) + jnp.arctan2(a, 0.5) + jnp.tanh(a) + jnp.abs(a) ** 0.3 + jnp.sin(a),
        jnp.round(2 * a) + jnp.floor(a) + lax.clamp(-0.5, a, 0.7) + lax.rsqrt(1 + a * a) + jnp.arctan(a),
        jnp.arccos(jnp.tanh(a) / 2),
        k // 2 + k % 3 - jnp.abs(k) * jnp.sign(-k) + jnp.maximum(k, n) + ~k,
        ((a >= 0) ^ (k != 1)) | (~jnp.isfinite(1 / k) & (x == x[0])),
        lax.select_n(n % 3, x, 2 * x, -x),
    )


def places(x, n):
    order = jnp.argsort(jnp.round(x.real[0, :9]))  # with ties
    return (
        x.reshape(10, 3, 7).transpose(2, 0, 1)[1::2, :, 1].ravel(),
        jnp.pad(x, [(1, 2), (0, 3)], constant_values=5),
        jnp.concatenate([x[:2], 2 * x[:0], x[3:]]) + jnp.tile(x[0, :6], 5),
        jnp.stack(jnp.unstack(x)[::-1], 1) - jnp.hstack(jnp.split(x, [4, 9], 1)[::-1]).T,
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (n, 2 * n), (2, 5)), (1, 7 * n)),
        x[np.array([[2, 0], [6, 6]]), 3:8],
        jnp.take(x, order * n - 3, 1, fill_value=-1),
        jnp.take_along_axis(x, x.real.argmax(1, keepdims=True), 1),
        x.at[np.array([1, 4, 1])].add(x[:3]).at[n % 7, 3].set(0),
        x[0].at[order * n].add(x[1, :9]),
    )


def sums(x, n):
    long = jnp.outer(x[:3].ravel(), x[0]).real
    spoilt = jnp.where(np.arange(30) == n, jnp.nan, x.real)
    return (
        x @ x.conj().T,
        jnp.einsum("bij,bik->bjk", *[x.reshape(7, 5, 6)] * 2),
        long.sum(0),
        long.sum(1),
        long.max(),
        (1 + x / 9).prod(0),
        (long > 4).any(0) & (long < 5).all(),
        spoilt.min(1),
        spoilt.argmin(1) + (x.real > 1).argmax(1),
    )


def loops(x, n):
    def step(state):
        first, second, count = state
        return second, first[::-1] / 2 + second[0] * count, count + 1

    def gather(total, row):
        total = lax.switch(n % 3, [lambda: total + row, lambda: total.sum() * row / 9, lambda: total[::-1]])
        return total, (total[:3], total.sum())

    return lax.while_loop(lambda s: s[2] < n, step, (x[0], x[1], 0)), lax.scan(gather, x[2], x, reverse=True)


@pytest.mark.parametrize("function", [numbers, places, sums, loops])
@pytest.mark.parametrize(("complex", "threads"), [(False, 256), (True, 64)])
def test_a_kernel_gives_what_xla_gives(monkeypatch, function, complex, threads):
    monkeypatch.setattr(batch, "_THREADS", [threads])
    x = problems.gaussian(np.random.default_rng(0), (3, 7, 30), complex).astype("fF"[complex])
    n = np.array([0, 2, 7], np.int32)
    expected = jax.tree.leaves(jax.jit(own_settings(jax.vmap(function)))(x, n))
    for found, truth in zip(in_a_kernel(function, x, n), expected, strict=True):
        assert found.dtype == truth.dtype
        np.testing.assert_allclose(found, truth, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("n", "complex"), [(1, False), (2, True), (7, True), (12, False), (35, False)])
def test_factors_and_eigenvectors_match_numpy(n, complex):
    rng = np.random.default_rng(n)
    bases = np.linalg.qr(problems.gaussian(rng, (4, n, n), complex))[0]
    spectra = np.stack([1 + rng.random(n), 1e20 * rng.normal(size=n), np.arange(n) % 2 * 1e-20, np.zeros(n)])
    spectra[1, 0] = -1e20
    matrices = (bases * spectra[:, None] @ bases.conj().mT).astype("fF"[complex])
    half, values, vectors = in_a_kernel(lambda m: (inverse_factor(m), *jnp.linalg.eigh(m)), matrices)
    np.testing.assert_allclose(half[0], np.linalg.inv(np.linalg.cholesky(matrices[0])), atol=1e-5)
    assert np.isnan(half[1]).any() and np.isnan(half[3]).any()
    for m, truth, w, v in zip(matrices, spectra, values, vectors, strict=True):
        np.testing.assert_allclose(w, np.sort(truth), rtol=0, atol=3e-6 * np.abs(truth).max())
        np.testing.assert_allclose(m @ v, v * w, rtol=0, atol=3e-6 * np.abs(truth).max())
        np.testing.assert_allclose(v.conj().T @ v, np.eye(n), atol=3e-6)


@pytest.fixture
def everywhere(monkeypatch):
    if not batch.has_kernels():
        monkeypatch.setattr(
            tiles, "run", lambda *args, jaxpr, on_cpu: schedule.run_in_a_kernel(*args, jaxpr=jaxpr)
        )
    monkeypatch.setattr(dispatch, "_whole", jax.jit(partial(dispatch._mapped), static_argnums=(0, 1, 2, 3)))


@pytest.mark.parametrize("complex", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_default_path_is_two_kernels_that_find_the_mixture(everywhere, launches, complex):
    rng = np.random.default_rng(1)
    a = problems.spread_columns(rng, 3, 4, complex)
    y = problems.observed(rng, np.tile(a, (4, 1, 1)), 6001)
    y[1, 0, 99], y[2, 1, 5], y[3, 2] = 200, np.nan, y[3, 0]
    mixture = jax.jit(partial(jaxica.identify, n_sources=4))(y)
    assert len(launches) == 2
    failures = [jaxica.Status.NOT_FINITE, jaxica.Status.TOO_LITTLE_RANK]
    np.testing.assert_array_equal(mixture.status, [0, 0, *failures])
    np.testing.assert_array_equal(mixture.outliers[:2], [0, 1])
    assert problems.degrees(a, mixture.mixing[:2]).max() < 5


def lowered(monkeypatch, function, shape):
    monkeypatch.undo()
    monkeypatch.setattr(tiles, "has_kernels", lambda: True)
    monkeypatch.setattr(dispatch, "_whole", jax.jit(partial(dispatch._mapped), static_argnums=(0, 1, 2, 3)))
    return (
        jax.jit(function).trace(jax.ShapeDtypeStruct(shape, np.float32)).lower(lowering_platforms=("cuda",))
    )


@pytest.mark.parametrize("init", [None, pytest.param(np.ones((4, 6)), marks=pytest.mark.slow)])
def test_mosaic_takes_the_default_path_whole(monkeypatch, init):
    text = lowered(monkeypatch, partial(jaxica.identify, n_sources=6, init=init), (1000, 4, 5000)).as_text()
    assert text.count("custom_call @mosaic_gpu") == text.count("custom_call") == 2
    assert "stablehlo.while" not in text


def test_what_does_not_fit_a_block_is_left_to_xla(monkeypatch):
    text = lowered(monkeypatch, lambda y: jaxica.Moments.of(y).cumulant(), (10, 2, 100_000)).as_text()
    assert "mosaic" not in text and "stablehlo.while" in text
