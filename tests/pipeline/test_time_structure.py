"""Gaussian sources that differ in spectrum or in loudness."""

import jax
import numpy as np
import pytest

import jaxica
from jaxica import Status, Tiles
from jaxica.metrics import si_sdr
from tests import problems
from tests.problems import degrees, quiet
from tests.recordings import LAWS, bursts, kind, swelling

pytestmark = quiet


def spectra(law, *changes):
    y, a = kind(4, 6, 5000, law, 20, *changes)(np.random.default_rng(0), 32)
    mixture = jaxica.identify(y, 6, statistics="spectra")
    return mixture, degrees(a, mixture.mixing)


@pytest.mark.parametrize(
    ("law", "n_spikes"), [("modes", 0), ("modes", 3), pytest.param("decays", 0, marks=pytest.mark.slow)]
)
def test_six_modes_are_found_with_four_sensors(law, n_spikes):
    mixture, real = spectra(law, bursts(n_spikes, 1, 30))
    assert np.median(real) < 0.6
    assert (real.max(1) < 10).mean() >= 0.9
    assert mixture.ok.mean() >= 0.8
    assert np.median(mixture.outliers) == n_spikes
    assert 0.7 < np.median(np.degrees(mixture.errors) / real) < 2


@pytest.mark.parametrize("law", ["gaussian", "smooth"])
def test_equal_spectra_are_not_ok(law):
    assert (spectra(law)[0].status == Status.NOT_DETERMINED).all()


def test_modes_are_counted_and_new_samples_separate_better_than_linearly():
    rng = np.random.default_rng(1)
    a, x = problems.spread_columns(rng, 4, 6), LAWS["modes"](rng, (32, 6, 7001))
    y = a @ x + 0.05 * rng.normal(size=(32, 4, 7001)) + 3
    mixture = jaxica.identify(y[..., :5000], 6, statistics="spectra")
    assert (jaxica.count_sources(y[..., :5000], statistics="spectra") == 6).mean() > 0.9
    assert not jaxica.count_sources(rng.laplace(size=(32, 4, 5000)), statistics="spectra").any()
    y, x = y[..., 5000:], x[..., 5000:]
    sources, linear = jaxica.separate(y, mixture), mixture.unmixing @ (y - 3)
    assert si_sdr(x, sources).mean() > si_sdr(x, linear).mean() + 10
    assert np.std(mixture.mixing @ sources - (y - 3)) < 0.1


@pytest.mark.slow
def test_complex_tiles_with_a_mask_and_a_start_have_the_derivative_of_differences(x64):
    rng = np.random.default_rng(2)
    a = problems.spread_columns(rng, 3, 2, True)
    y = a @ swelling(rng, (2, 2000), True) + 0.1 * problems.gaussian(rng, (3, 2000), True)
    mask, direction = np.arange(2000) % 500 > 20, problems.gaussian(rng, y.shape, True)

    @jax.jit
    def along(t):
        def found(t):
            x = jax.numpy.where(mask, y + t * direction, np.nan)
            mixture = jaxica.identify(x, 2, statistics=Tiles(10, 2), mask=mask, init=a)
            return mixture.mixing, mixture

        return jax.jvp(found, (t,), (1.0,), has_aux=True)

    mixing, slope, mixture = along(0.0)
    assert mixture.ok
    assert np.abs(mixing - a).max() < 0.05
    np.testing.assert_allclose(slope, (along(1e-5)[0] - along(-1e-5)[0]) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("law", "name"), [("modes", "spectra"), ("swelling", "envelopes"), ("gaussian", None)]
)
def test_the_advice_names_time_structure(law, name):
    y = kind(4, 6, 5000, law, 20)(np.random.default_rng(3), 1)[0][0]
    with pytest.warns(jaxica.IdentificationWarning) as caught:
        jaxica.identify(y, 6, tolerance=0.01)
    message = str(caught[0].message)
    assert f"statistics={name!r}" in message if name else "statistics" not in message


@pytest.mark.parametrize(
    ("n_sources", "options", "message"),
    [
        (7, {}, "at most 6"),
        (6, {"statistics": "lags"}, "Unknown statistics"),
        (6, {"statistics": Tiles(2, 2)}, "at least 6"),
        (6, {"statistics": Tiles(0, 9)}, "positive integers"),
        (6, {"statistics": Tiles(50, 50)}, "needs 20000 samples"),
        (6, {"method": "gamma"}, "takes method"),
        (6, {"refine": "likelihood"}, "its own fit"),
    ],
)
def test_refusals(n_sources, options, message):
    with pytest.raises(ValueError, match=message):
        jaxica.identify(np.zeros((4, 500)), n_sources, **{"statistics": "spectra", **options})
