import jax
import numpy as np
import pytest

import jaxica
from jaxica._src.api import moments
from tests import problems, reference
from tests.problems import degrees, quiet
from tests.recordings import bursts, kind

pytestmark = quiet


@pytest.mark.parametrize(
    ("sizes", "count", "length", "size"),
    [((4, 4), 1, 1, 15), ((4, 4), 1, 120, 10), ((4, 6), 4, 1, 40), ((4, 6), 2, 1, 1e6), ((4, 6), 1, 40, 20)],
)
def test_spikes_and_bursts_are_counted_and_cost_no_accuracy(sizes, count, length, size):
    rng = np.random.default_rng(0)
    y, a = kind(*sizes, 5000, "sparse")(rng, 32)
    spoilt = np.array([bursts(count, length, size)(rng, member.copy()) for member in y])
    clean, mixture = (jaxica.identify(x, sizes[1]) for x in (y, spoilt))
    assert np.median(degrees(a, mixture.mixing)) < 1.25 * np.median(degrees(a, clean.mixing))
    assert 0.6 * count * length <= np.median(mixture.outliers) <= 1.2 * count * length
    assert np.median(clean.outliers) == 0
    assert np.isfinite(jaxica.separate(spoilt, mixture)).all()


@pytest.mark.slow
def test_a_complex_impulse_is_set_aside_as_if_masked_and_gets_no_gradient(x64):
    rng = np.random.default_rng(1)
    y = problems.observed(rng, problems.spread_columns(rng, 3, 4, True), 12_001)
    y[1, 77] += 200j
    masked = jaxica.identify(y, 4, mask=np.arange(12_001) != 77, outliers=None)

    def loss(y):
        mixture = jaxica.identify(y, 4)
        return mixture.mixing.real.sum(), mixture

    gradient, mixture = jax.jit(jax.grad(loss, has_aux=True))(y)
    assert mixture.outliers == 1
    np.testing.assert_allclose(mixture.mixing, masked.mixing, atol=1e-6)
    assert np.flatnonzero(~gradient.any(0)).tolist() == [77]


def test_a_spike_that_is_kept_is_not_ok():
    y, a = kind(4, 6, 5000, "sparse", 30, bursts(1, 1, 40))(np.random.default_rng(2), 32)
    for x in y, jaxica.Moments.of(y):
        mixture = jaxica.identify(x, 6, outliers=None)
        assert not mixture.outliers.any()
        wrong = degrees(a, mixture.mixing).max(1) > 30
        assert wrong.mean() > 0.5
        assert not mixture.ok[wrong].any()


def test_moments_leave_a_spike_out_of_the_mixture_and_in_the_cumulant():
    y, a = kind(4, 6, 10_000, "sparse")(np.random.default_rng(5), 32)
    spoilt = y.copy()
    spoilt[:, 2, 7000] = np.geomspace(40, 1e5, 32)
    moments = jaxica.Moments.of(spoilt[..., :5000]).update(spoilt[..., 5000:])
    mixture, clean = jaxica.identify(moments, 6), jaxica.identify(y, 6)
    assert np.median(mixture.outliers) == 1
    assert np.median(degrees(a, mixture.mixing)) < 1.1 * np.median(degrees(a, clean.mixing))
    for found, member in zip(moments.cumulant(), spoilt, strict=True):
        exact = reference.cumulant(member)
        np.testing.assert_allclose(found, exact, atol=1e-3 * np.abs(exact).max())


@pytest.mark.parametrize(("sizes", "law"), [((4, 6), "student"), ((4, 4), "rare"), ((4, 4), "cauchy")])
@pytest.mark.slow
def test_heavy_tails_are_not_harmed(sizes, law):
    y, a = kind(*sizes, 5000, law)(np.random.default_rng(3), 32)
    screened, kept = (degrees(a, jaxica.identify(y, sizes[1], outliers=o).mixing) for o in ("auto", None))
    assert np.median(screened) < 1.1 * np.median(kept) + 0.1


def test_the_tails_of_square_mixtures_are_taken_back():
    y, _ = kind(4, 4, 5000, "student")(np.random.default_rng(6), 32)
    assert jaxica.identify(y, 4).outliers.mean() < jaxica.Moments.of(y).outliers.mean() / 2


def test_a_recording_that_is_read_in_parts_is_screened(monkeypatch):
    rng = np.random.default_rng(4)
    a = problems.spread_columns(rng, 3, 4)
    y = problems.observed(rng, a, 400_000).astype(np.float32)
    y[0, [*range(5, 390_000, 20_000), -1]] = 300  # in every block of the whole, but rare in each part
    monkeypatch.setattr(moments, "LONG", 8 * 12 * 10_000)
    mixture = jaxica.identify(y, 4)
    assert mixture.ok
    assert mixture.outliers == 21
    assert degrees(a, mixture.mixing).max() < 1
