import jax
import numpy as np
import pytest

import jaxica
from tests import problems, reference
from tests.problems import degrees, quiet
from tests.recordings import dropout, fade, gain_step, kind


@quiet
@pytest.mark.parametrize("change", [fade, dropout, gain_step])
@pytest.mark.parametrize("n_sources", [4, 6])
def test_a_level_that_the_sources_share_does_not_blend_them(n_sources, change):
    """Any of these changes gives binary sources, and their blends, a positive kurtosis."""
    steady, changed = (
        kind(4, n_sources, 5000, "bpsk", 30, *x)(np.random.default_rng(0), 128) for x in ([], [change])
    )
    usual = np.median(degrees(steady[1], jaxica.identify(steady[0], n_sources).mixing))
    mixture = jaxica.identify(changed[0], n_sources)
    real = degrees(changed[1], mixture.mixing)
    assert np.median(real) < 2 * usual
    assert mixture.ok.mean() > 0.3 and (mixture.ok & (real.max(1) > 30)).sum() <= 2


def test_moments_allow_for_a_level_and_their_cumulant_does_not():
    rng = np.random.default_rng(1)
    a = problems.spread_columns(rng, 4, 6)
    y = fade(rng, a @ rng.choice([-1.0, 1], (6, 20_000)))
    moments = jaxica.Moments.of(y[:, :10_000]).update(y[:, 10_000:])
    assert degrees(a, jaxica.identify(moments, 6).mixing).max() < 5
    np.testing.assert_allclose(moments.cumulant(), reference.cumulant(y), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("n_sources", [3, 4])
def test_derivatives_follow_the_level(x64, n_sources):
    rng = np.random.default_rng(2)
    y = fade(rng, problems.spread_columns(rng, 3, n_sources) @ rng.uniform(-1, 1, (n_sources, 4000)))
    change = rng.normal(size=y.shape) + y * np.linspace(-1, 1, 4000)
    loss = jax.jit(lambda y: (jaxica.identify(y, n_sources).mixing ** 3).sum())
    slope = (loss(y + 1e-6 * change) - loss(y - 1e-6 * change)) / 2e-6
    np.testing.assert_allclose((jax.grad(loss)(y) * change).sum(), slope, rtol=1e-3)


@quiet
@pytest.mark.slow
def test_the_likelihood_allows_for_a_level_and_then_separates_linearly():
    y, a = kind(4, 6, 3000, "qpsk", 25, fade)(np.random.default_rng(3), 6)
    mixture = jaxica.identify(y, 6, refine="likelihood")
    assert np.median(degrees(a, mixture.mixing)) < 0.5
    assert not mixture.posterior.improved.any()
