import jax
import numpy as np
import pytest

import jaxica
from bench import published
from tests import problems, reference
from tests.problems import AS_PRINTED, degrees, quiet

pytestmark = quiet


def test_as_printed_equals_the_numpy_transcription():
    rng = np.random.default_rng(0)
    a = problems.spread_columns(rng, 4, 6)
    y = problems.observed(rng, a)
    assert degrees(reference.identify(y, 6), jaxica.identify(y, 6, **AS_PRINTED).mixing).max() < 0.02


@pytest.mark.parametrize("n_sources", [pytest.param(5, marks=pytest.mark.slow), 6])
def test_the_published_experiment(n_sources):
    trial = published.simulation(jax.random.key(0), n_sources, 20, 128)
    printed = [reference.identify(y, n_sources) for y in np.asarray(trial.y)]
    assert abs(published.error_db(trial.mixing, np.array(printed)) - published.PUBLISHED[n_sources][20]) < 1.5
    mixture = jaxica.identify(trial.y, n_sources)
    assert mixture.ok.mean() > 0.95
    assert published.error_db(trial.mixing, mixture.mixing) < published.PUBLISHED[n_sources][20] - 2
    assert np.abs(np.angle(mixture.mixing[:, 0])).max(1).mean() < 0.05  # steering vectors anchor on sensor 0

    coloured = published.simulation(jax.random.key(1), n_sources, 10, 128, coloured=True)
    printed = [reference.identify(y, n_sources) for y in np.asarray(coloured.y)]
    ours = jaxica.identify(coloured.y, n_sources).mixing
    assert published.error_db(coloured.mixing, ours) < published.error_db(coloured.mixing, np.array(printed))


def test_kurtosis_signs_differ_within_and_between_members():
    rng = np.random.default_rng(1)
    a, shape = problems.spread_columns(rng, 3, 4), (4, 100_000)
    heavy, light = rng.laplace(size=shape) / 2**0.5, rng.choice([-1.0, 1], shape)
    mixture = jaxica.identify(a @ np.stack([heavy, light, np.vstack([heavy[:1], light[1:]])]), 4)
    assert mixture.ok.all()
    assert degrees(a, mixture.mixing).max() < 3
    expected = [[3, 3, 3, 3], [-2, -2, -2, -2], [-2, -2, -2, 3]]
    np.testing.assert_allclose(
        np.sort(mixture.autocumulants * mixture.scale[:, None] ** 4), expected, rtol=0.15
    )


@pytest.mark.parametrize(
    ("n_sensors", "n_sources", "complex"), [(5, 3, False), (3, 3, True), (1, 1, False), (3, 1, False)]
)
def test_separation_is_exact_for_no_more_sources_than_sensors(n_sensors, n_sources, complex):
    rng = np.random.default_rng(2)
    a, x = (
        problems.columns(rng, n_sensors, n_sources, complex=complex),
        problems.sparse(rng, (n_sources, 20_000), complex),
    )
    y = a @ x + 3
    mixture = jaxica.identify(y, n_sources)
    sources = jaxica.separate(y, mixture)
    assert mixture.ok
    assert mixture.method == "infomax"
    assert degrees(x.T, sources.T).max() < 3
    np.testing.assert_allclose(mixture.mixing @ sources, y - y.mean(1, keepdims=True), atol=1e-3)


def test_separation_beyond_is_near_the_best_linear_estimate():
    rng = np.random.default_rng(3)
    a, x = problems.spread_columns(rng, 4, 6), problems.sparse(rng, (6, 5000))
    y = a @ x + 0.3 * rng.normal(size=(4, 5000))
    mixture = jaxica.identify(y, 6, init=a)
    best = a.T @ np.linalg.solve(a @ a.T + 0.09 * np.eye(4), y)
    assert np.mean((jaxica.separate(y, mixture) - x) ** 2) < 1.05 * np.mean((best - x) ** 2)


def test_init_sets_the_order_and_sign_and_a_bad_one_does_no_harm():
    rng = np.random.default_rng(4)
    a = problems.spread_columns(rng, 4, 6)
    y = problems.observed(rng, a)
    cold = jaxica.identify(y, 6).mixing
    start = a[:, ::-1] * [1, -1, 1, 1, -1, 1]
    assert (start * jaxica.identify(y, 6, init=start).mixing).sum(0).min() > 0.99
    for nothing in 0 * a, np.nan * a:
        np.testing.assert_allclose(jaxica.identify(y, 6, init=nothing).mixing, cold, atol=1e-4)
    for poor in problems.columns(rng, 10, 4, 6):
        assert degrees(cold, jaxica.identify(y, 6, init=poor).mixing).max() < 0.1


def test_counted_sources_are_padded_with_zero_columns():
    rng = np.random.default_rng(5)
    a = problems.spread_columns(rng, 3, 4)
    y = np.stack(
        [
            problems.observed(rng, a, 100_000),
            problems.observed(rng, a[:, :2], 100_000),
            rng.normal(size=(3, 100_000)),
        ]
    )
    mixture = jaxica.identify(y, "auto")
    assert np.asarray(mixture.mixing).any(1).sum(1).tolist() == [4, 2, 0]
    assert mixture.ok.tolist() == [True, True, False]
    assert degrees(a, mixture.mixing[0]).max() < 2
    assert degrees(a[:, :2], mixture.mixing[1, :, :2]).max() < 2


def test_gamma_finds_more_sources_than_phi_from_samples_with_any_key():
    rng = np.random.default_rng(6)
    a = problems.spread_columns(rng, 4, 7)
    y = problems.observed(rng, np.tile(a, (2, 1, 1)), 200_000)
    keys = jax.random.split(jax.random.key(5))
    mixture = jaxica.identify(y, 7, key=keys)
    assert mixture.method == "gamma"
    assert mixture.ok.all()
    assert degrees(a, mixture.mixing).max() < 5
    np.testing.assert_array_equal(jaxica.identify(y, 7, key=keys).mixing, mixture.mixing)


@pytest.mark.slow
def test_the_key_chooses_the_random_starts():
    c = problems.exact(problems.columns(np.random.default_rng(7), 5, 40), np.ones(40))  # far from 13 sources
    keys = jax.random.split(jax.random.key(5), 3)[np.array([0, 0, 1, 2])]
    mixing = jaxica.decompose(np.stack([c] * 4), 13, key=keys).mixing
    np.testing.assert_array_equal(mixing[0], mixing[1])
    assert 0 < np.ptp(mixing, axis=0).max() < 1e-3  # other ways to the same minimum


@pytest.mark.parametrize("n_sources", [8, "auto"])
def test_a_foetal_heartbeat_comes_out_of_the_ecg(data, n_sources):
    y = np.loadtxt(data / "foetal_ecg/foetal_ecg.dat")[:, 1:].T
    mixture = jaxica.identify(y, n_sources)
    assert mixture.n_sources == 8
    rates = []
    for source in np.asarray(jaxica.separate(y, mixture)):
        power = source**2 - np.mean(source**2)
        correlation = np.correlate(power, power, "full")[len(power) - 1 :]
        lag = 75 + correlation[75:250].argmax()
        rates.append(60 * 250 / lag if correlation[lag] > 0.3 * correlation[0] else 0)
    assert np.abs(np.array(rates) - 134).min() < 4


@pytest.mark.parametrize(("n_sensors", "n_sources"), [(3, 4), (4, 6)])
def test_talkers_are_found_better_than_by_the_printed_algorithm(data, n_sensors, n_sources):
    soundfile, rng = pytest.importorskip("soundfile"), np.random.default_rng(6)
    speech = np.array([soundfile.read(path)[0][:160_000] for path in sorted(data.glob("speech/*.flac"))])
    a = problems.columns(rng, 24, n_sensors, n_sources)
    y = a @ np.array([rng.permutation(speech / speech.std(1, keepdims=True))[:n_sources] for _ in a])
    mixture = jaxica.identify(y, n_sources)
    errors = degrees(a, mixture.mixing)
    assert np.median(errors) <= np.median(degrees(a, np.array([reference.identify(x, n_sources) for x in y])))
    ok = np.asarray(mixture.ok)
    assert ok[errors.max(1) < 10].mean() > 0.7
    assert errors[ok].max() < 30
