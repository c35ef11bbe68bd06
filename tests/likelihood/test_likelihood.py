"""The likelihood refinement, against simulated truth, exact posteriors and finite differences."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxica
from jaxica import metrics, simulate
from jaxica._src.likelihood import fit as likelihood
from jaxica._src.likelihood import posterior
from jaxica._src.likelihood.model import NOISE_FLOOR

RUNS, SAMPLES = 8, 3000
SHARES = [
    ("sparse", 0.2),
    ("bpsk", 0.2),
    ("uniform", 1),
    ("laplace", 1),
    (("bpsk", "sparse", "uniform"), 0.5),
]
fit = jax.jit(likelihood.fit_likelihood)


@pytest.fixture(autouse=True)
def single_precision():
    with jax.enable_x64(False):
        yield


def draw(family, seed=0, snr_db=25):
    return simulate.mixture(jax.random.key(seed), 3, 4, SAMPLES, batch=(RUNS,), family=family, snr_db=snr_db)


def refine(y, n_sources=4):
    return jaxica.identify(y, n_sources, refine="likelihood")


@functools.cache
def refined(family):
    return refine(draw(family).y)


def median_error(truth, mixture):
    return np.median(metrics.angular_error(truth, mixture.mixing))


def whitened(family, n_samples, dtype=np.float32, seed=1):
    """Arguments of `fit_likelihood` for a (2, 2) mixture, starting 3 degrees off, and the true columns."""
    y, a, _ = simulate.mixture(jax.random.key(seed), 2, 2, n_samples, family=family)
    y = np.asarray(y, float) - np.mean(y, 1, keepdims=True)
    root = np.linalg.cholesky(y @ y.T / n_samples)
    a = np.linalg.solve(root, a)
    a /= np.linalg.norm(a, axis=0)
    start = np.array([[np.cos(0.05), -np.sin(0.05)], [np.sin(0.05), np.cos(0.05)]]) @ a
    z = np.linalg.solve(root, y).astype(dtype)
    return (z, np.ones(n_samples, bool), np.ones(2, bool), start.astype(dtype)), a


@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
@pytest.mark.parametrize(
    ("family", "share"), [*SHARES[:-1], pytest.param(*SHARES[-1], marks=pytest.mark.slow)]
)
def test_beats_the_cumulant(family, share, optimized):
    y, a, _ = draw(family)
    assert median_error(a, refined(family)) < share * median_error(a, jaxica.identify(y, 4))


@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
def test_separates_new_samples_better_than_any_linear_map(optimized):
    a = draw("bpsk").mixing
    new = simulate.mix(jax.random.key(1), a, SAMPLES, family="bpsk", snr_db=25)
    best_linear = new.sources @ jnp.linalg.pinv(new.y) @ new.y
    learnt = jaxica.separate(new.y, refined("bpsk"))
    linear, nonlinear = (np.median(metrics.si_sdr(new.sources, s)) for s in (best_linear, learnt))
    assert nonlinear > linear + 10


@pytest.mark.slow
def test_complex_families_with_unknown_phases():
    families = "qpsk", "bpsk"
    y, a, sources = simulate.mixture(jax.random.key(2), 2, 2, 2000, family=families, snr_db=35, complex=True)
    mixture = refine(y, 2)
    assert mixture.mixing.dtype == jnp.complex64
    assert np.degrees(metrics.angular_error(a, mixture.mixing)).max() < 0.1
    assert metrics.si_sdr(sources, jaxica.separate(y, mixture)).min() > 25


@pytest.mark.slow
def test_each_source_gets_its_own_kind_of_law():
    rng = np.random.default_rng(6)
    frequency_modulated = np.exp(1j * np.cumsum(0.3 * rng.normal(size=2000)))
    sources = np.stack([frequency_modulated, 1j ** rng.integers(4, size=2000)])
    a = rng.normal(size=(2, 2, 2)) @ [1, 1j]
    y = jnp.asarray(a @ sources + 0.01 * rng.normal(size=(2, 2000, 2)) @ [1, 1j])
    mixture = refine(y, 2)
    order = np.abs(mixture.posterior.gain).argmax(1)[metrics.match(a, mixture.mixing)]
    assert mixture.ok and mixture.posterior.model.circular[order].tolist() == [True, False]
    assert np.degrees(metrics.angular_error(a, mixture.mixing)).max() < 0.1
    assert metrics.si_sdr(sources, jaxica.separate(y, mixture)).min() > 25


@pytest.mark.slow
def test_six_emitters_with_carrier_offsets_or_eight_phases_on_four_antennas(optimized):
    rng = np.random.default_rng(7)
    a = np.exp(1j * np.pi * np.arange(4)[:, None] * np.linspace(-0.8, 0.8, 6)) / 2
    offsets = np.array([0.002, -0.001, 0.0015, 0, 0, 0])[:, None]
    levels = np.where(offsets, 4, 8)
    turns = rng.integers(levels, size=(6, 2500)) / levels + offsets * np.arange(2500)
    sources = np.exp(2j * np.pi * turns)
    y = a @ sources + (0.75 * 10**-2.5) ** 0.5 * rng.normal(size=(4, 2500, 2)) @ [1, 1j]
    whitener = np.linalg.inv(np.linalg.cholesky(y @ y.conj().T / 2500))
    z, truth, start = (whitener @ x for x in (y, a, a + 0.025 * rng.normal(size=(4, 6, 2)) @ [1, 1j]))
    start /= np.linalg.norm(start, axis=0)
    found = fit(z, np.ones(2500, bool), np.ones(4, bool), start)
    assert found.improved and found.model.circular.all()
    before, after = (np.mean(metrics.angular_error(truth, x)) for x in (start, found.columns))
    assert after < before / 5

    def symbol_errors(estimate):
        product = np.asarray(estimate) * sources.conj()
        return np.mean(np.abs(np.angle(product / product.mean(1, keepdims=True))) > np.pi / levels)

    learnt = jax.jit(posterior.posterior_mean)(z, found.columns, found.model)
    assert symbol_errors(learnt) < symbol_errors(sources @ np.linalg.pinv(z) @ z) / 3


def test_the_posterior_mean_of_rings_agrees_with_quadrature():
    rng = np.random.default_rng(8)
    weights, radii, deviations, centre = (
        np.array([0.4, 0.6]),
        np.array([0.5, 1.3]),
        np.array([0.1, 0.3]),
        0.2j,
    )
    z = rng.normal(size=(1, 50, 2)) @ [1, 1j]
    points = radii[:, None] * np.exp(2j * np.pi * np.arange(200) / 200) + centre
    variances = (deviations**2 + 0.4**2 + NOISE_FLOOR)[:, None]
    offsets = z[0, :, None, None] - points
    density = weights[:, None] * np.exp(-(np.abs(offsets) ** 2) / (2 * variances)) / variances
    exact = np.sum(density * (points + offsets * deviations[:, None] ** 2 / variances), (1, 2))
    laws = (np.tile(x, (1, 2, 1)) for x in (np.log(weights), radii, deviations))
    model = posterior.SourceModel(
        np.ones(1, complex), *laws, np.full((1, 1), 0.4 + 0j), np.ones(1, bool), np.full(1, centre)
    )
    estimate = jax.jit(posterior.posterior_mean)(z, np.ones((1, 1), complex), model)
    np.testing.assert_allclose(estimate[0], exact / density.sum((1, 2)), atol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
@pytest.mark.slow
def test_a_column_in_a_wrong_basin_is_not_ok(optimized):
    draws = [draw(family, seed) for family, _ in SHARES for seed in range(4)]
    results = [(a, refine(y)) for y, a, _ in draws]
    wrong = np.array([np.degrees(metrics.angular_error(a, m.mixing)).max(1) > 30 for a, m in results])
    ok, improved = np.array([(m.ok, m.posterior.improved) for _, m in results]).swapaxes(0, 1)
    assert (wrong & improved).any() and ok.mean() >= 0.5
    assert not (wrong & ok).any()


def test_posterior_mean_is_close_to_enumeration():
    rng = np.random.default_rng(3)
    a = np.array([[1, 0, 0.6], [0, 1, 0.8]])
    weights, means, deviations = np.array([0.7, 0.3]), np.array([-0.3, 0.7]), np.array([0.6, 1.1])
    noise = np.array([[0.3, 0.1], [0.1, 0.2]])
    z = rng.normal(size=(2, 300))
    total, mass = 0, 0
    for state in map(list, itertools.product(range(2), repeat=3)):
        gain = deviations[state, None] ** 2 * a.T
        covariance = a @ gain + noise @ noise + NOISE_FLOOR * np.eye(2)
        offset = z - a @ means[state, None]
        solved = np.linalg.solve(covariance, offset)
        density = weights[state].prod() * np.exp(-np.sum(offset * solved, 0) / 2)
        density /= np.linalg.det(covariance) ** 0.5
        total, mass = total + density * (means[state, None] + gain @ solved), mass + density
    laws = (np.tile(x, (3, 1, 1)) for x in (np.log(weights), means, deviations))
    model = jax.tree.map(jnp.asarray, posterior.SourceModel(np.ones(3), *laws, noise))
    estimate = jax.jit(posterior.posterior_mean)(z, a, model)
    linear = total / mass @ np.linalg.pinv(z) @ z
    assert np.linalg.norm(estimate - total / mass) < 0.3 * np.linalg.norm(linear - total / mass)


def test_keeps_the_start_on_gaussian_and_empty_data():
    (z, used, live, start), _ = whitened("gaussian", 2000)
    for arguments in (z, used, live, start), (0 * z, used, live, start), (0 * z, ~used, ~live, 0 * start):
        mixing, model, improved, *_ = fit(*arguments)
        assert not improved
        np.testing.assert_array_equal(mixing, arguments[-1])
        assert all(np.isfinite(x).all() for x in model)


def test_keeps_the_start_when_it_runs_out_of_passes(monkeypatch):
    arguments, _ = whitened("sparse", 2000)
    assert fit(*arguments).improved
    monkeypatch.setattr(likelihood, "_SETTLED", (0.01, 2))
    mixing, _, improved = jax.jit(lambda *x: likelihood.fit_likelihood(*x)[:3])(*arguments)
    assert not improved
    np.testing.assert_array_equal(mixing, arguments[-1])


def test_ignores_order_rotation_and_unused_samples():
    (z, used, live, start), a = whitened("sparse", 1500)
    rng = np.random.default_rng(4)
    q = np.linalg.qr(rng.normal(size=(2, 2)))[0].astype(z.dtype)
    z, used, order = np.pad(z, [(0, 0), (0, 500)]), np.pad(used, (0, 500)), rng.permutation(2000)
    mixing, _, improved, *_ = fit(z, used, live, start)
    assert improved
    assert np.degrees(metrics.angular_error(a, mixing)).max() < 0.1
    np.testing.assert_allclose(fit(q @ z[:, order], used[order], live, q @ start)[0], q @ mixing, atol=1e-4)


@pytest.mark.slow
def test_the_moves_of_the_blocks_state_the_real_error(optimized):
    stated, real = [], []
    for seed in range(40):
        (z, used, live, start), a = whitened("laplace", 2000, seed=seed)
        mixing, *_, moves = fit(z, used, live, start)
        stated.append(np.sum(moves**2))
        real.append(np.sum(metrics.angular_error(a, mixing) ** 2))
    assert 0.7 < np.sqrt(np.mean(stated) / np.mean(real)) < 1.4


@pytest.mark.slow
def test_gradient_agrees_with_finite_differences():
    (z, used, live, start), _ = whitened(("laplace", "uniform"), 500, np.float64)
    direction = np.random.default_rng(5).normal(size=z.shape)

    @jax.jit
    @jax.value_and_grad
    def loss(z):
        mixing, model, *_ = likelihood.fit_likelihood(z, used, live, start)
        return mixing[0] @ mixing[1] + mixing.sum() + model.deviations.mean()

    with jax.enable_x64(True):
        ahead, behind = (float(loss(z + step * direction)[0]) for step in (1e-5, -1e-5))
        slope = np.sum(np.asarray(loss(z)[1]) * direction)
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
@pytest.mark.slow
def test_gaussian_sources_are_not_ok_from_a_start_by_jade():
    y = np.random.default_rng(0).normal(size=(4, 3, 2000))
    assert not jaxica.identify(y, 3, refine="likelihood").ok.any()
