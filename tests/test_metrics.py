import jax
import numpy as np
import pytest

from jaxica import metrics, simulate
from tests import problems, reference


def test_errors_ignore_order_scale_and_phase():
    rng = np.random.default_rng(0)
    a = problems.columns(rng, 3, 4, 6, complex=True)
    estimate = (a + 0.1 * rng.normal(size=a.shape))[..., rng.permutation(6)] * problems.gaussian(rng, 6, True)
    angles = np.radians(problems.degrees(a, estimate))
    np.testing.assert_allclose(metrics.angular_error(a, estimate), angles, atol=1e-5)
    np.testing.assert_allclose(
        metrics.relative_error(a, estimate), np.sqrt(np.mean(np.sin(angles) ** 2, 1)), atol=1e-5
    )
    np.testing.assert_allclose(metrics.angular_error(a, 0 * estimate), np.pi / 2)


def test_amari_index_and_si_sdr_of_known_leaks():
    assert metrics.amari_index(np.array([[1, 0.2], [0.2, 1]]), np.eye(2)[::-1]) == pytest.approx(0.2)
    sine, cosine = np.sin(np.arange(100) * np.pi / 5), np.cos(np.arange(100) * np.pi / 5)
    estimate = np.stack([3 * (cosine + 0.01 * sine), -sine + 0.1 * cosine])
    np.testing.assert_allclose(metrics.si_sdr(np.stack([sine, cosine]), estimate), [20, 40], atol=0.01)


KURTOSES = {
    "gaussian": 0,
    "sparse": 12,
    "laplace": 3,
    "exponential": 6,
    "uniform": -1.2,
    "bpsk": -2,
    "qpsk": -1,
    "qam16": -0.68,
}


@pytest.mark.parametrize("family", simulate.FAMILIES)
def test_families_have_unit_variance_and_their_kurtosis(family):
    x = np.asarray(simulate.sources(jax.random.key(0), family, (1, 400_000)), complex)
    assert np.mean(np.abs(x) ** 2) == pytest.approx(1, abs=0.02)
    assert reference.cumulant(x).real.item() == pytest.approx(KURTOSES[family], rel=0.08, abs=0.03)


def test_a_mixture_has_the_stated_noise_and_cumulant():
    y, a, x = simulate.mixture(jax.random.key(1), 2, 3, 200_000, family="qpsk", snr_db=10, complex=True)
    assert np.var(a @ x) / np.var(y - a @ x) == pytest.approx(10, rel=0.02)
    np.testing.assert_allclose(reference.cumulant(np.asarray(y)), simulate.exact_cumulant(a, -1), atol=0.05)
