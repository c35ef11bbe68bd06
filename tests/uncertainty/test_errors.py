import jax
import numpy as np
import pytest

import jaxica
from jaxica import Status
from tests import problems
from tests.problems import degrees, quiet
from tests.recordings import LAWS, drift, gain_step, held, kind


@quiet
@pytest.mark.parametrize(
    "draw",
    [
        kind(4, 6, 5000, "sparse"),
        kind(4, 6, 1250, "bpsk", 30, held(4)),
        kind(4, 4, 5000, "laplace"),
        kind(4, 4, 1250, "laplace", 30, held(4)),
        kind(4, 4, 5000, "laplace", 8),
    ],
    ids=["more sources", "more, correlated", "square", "square, correlated", "square, noisy"],
)
def test_stated_errors_are_the_real_ones(draw):
    y, a = draw(np.random.default_rng(0), 128)
    mixture = jaxica.identify(y, a.shape[-1])
    real, ok = degrees(a, mixture.mixing), np.asarray(mixture.ok)
    assert ok.sum() > 20
    assert 0.7 < np.degrees(np.linalg.norm(mixture.errors[ok])) / np.linalg.norm(real[ok]) < 1.4
    assert (real[ok].max(1) > 30).sum() <= 2


@quiet
@pytest.mark.parametrize(
    "draw",
    [
        kind(4, 6, 5000, "gaussian", 30, gain_step),
        kind(4, 6, 5000, "smooth"),
        kind(4, 4, 5000, "gaussian", 30, gain_step),
        kind(4, 4, 5000, "smooth"),
        kind(4, 4, 5000, "laplace", 30, drift),
    ],
    ids=["gain", "smooth", "square gain", "square smooth", "drift"],
)
def test_what_cannot_be_had_is_not_ok(draw):
    y, a = draw(np.random.default_rng(1), 128)
    mixture = jaxica.identify(y, a.shape[-1])
    assert (mixture.ok & (degrees(a, mixture.mixing).max(1) > 30)).sum() <= 2


@quiet
@pytest.mark.parametrize(("n_sources", "law"), [(4, "laplace"), (6, "sparse")])
def test_a_drift_that_displaces_a_source_is_not_ok(n_sources, law):
    def wander(rng, y):
        return y + rng.normal(size=(4, 1)) * np.sin(np.linspace(0, 9, 5000) + rng.uniform(0, 6))

    y, a = kind(4, n_sources, 5000, law, 30, wander)(np.random.default_rng(1), 128)
    mixture = jaxica.identify(y, n_sources)
    displaced = degrees(a, mixture.mixing).max(1) > 30
    assert displaced.sum() > 20 and (mixture.ok & displaced).sum() <= 1


@quiet
def test_columns_that_one_loud_passage_has_drawn_to_itself_are_not_ok():
    """Two Gaussian sources that are loud together fit as well when they are rotated into each other."""
    rng, wrong = np.random.default_rng(7), 0
    for _ in range(8):
        a, levels = problems.columns(rng, 128, 4, 6), rng.lognormal(0, 0.7, (128, 6, 20))
        mixture = jaxica.identify(a @ (levels.repeat(250, -1) * rng.normal(size=(128, 6, 5000))), 6)
        wrong += (mixture.ok & (degrees(a, mixture.mixing).max(1) > 30)).sum()
    assert wrong <= 5  # one in 200


@quiet
@pytest.mark.parametrize("n_sources", [4, 6])
def test_errors_ignore_padding_and_follow_from_moments(n_sources):
    rng = np.random.default_rng(2)
    y = problems.observed(rng, problems.spread_columns(rng, 4, n_sources))
    expected = jaxica.identify(y, n_sources, method="phi").errors
    padded = np.hstack([np.full((4, 100), np.nan), y])
    masked = jaxica.identify(padded, n_sources, method="phi", mask=np.arange(5100) >= 100)
    np.testing.assert_allclose(masked.errors, expected, rtol=0.01)
    streamed = jaxica.Moments.of(y[:, :500])
    for chunk in np.split(y, 10, 1)[1:]:
        streamed = streamed.update(chunk)
    assert 0.7 < np.mean(jaxica.identify(streamed, n_sources, method="phi").errors / expected) < 1.4


def test_the_tolerance_decides_ok_and_the_warning_counts_the_columns():
    rng = np.random.default_rng(3)
    y = problems.observed(rng, problems.spread_columns(rng, 4, 6))
    errors = np.sort(jaxica.identify(y, 6).errors)
    assert jaxica.identify(y, 6, tolerance=1.01 * errors[-1]).ok
    with pytest.warns(jaxica.IdentificationWarning, match="4 of the 6 columns.*longer recording"):
        assert not jaxica.identify(y, 6, tolerance=errors[3:5].mean()).ok
    with pytest.warns(jaxica.IdentificationWarning, match="do not fit.*levels"):
        jaxica.identify(rng.normal(size=y.shape) * rng.choice([1, 2], y.shape[1]), 6)
    with pytest.raises(ValueError, match="radians"):
        jaxica.identify(y, 6, tolerance=10)


@quiet
def test_a_failed_window_leaves_the_order_of_a_track():
    rng = np.random.default_rng(4)
    a = problems.spread_columns(rng, 4, 6)
    start = a[:, ::-1] * [1, -1, 1, 1, -1, 1]
    good, silent = problems.observed(rng, a), problems.observed(rng, a[:, 1:])

    def window(mixture, y):
        return (jaxica.identify(y, 6, init=mixture),) * 2

    windows = np.stack([silent, good, np.nan * good, rng.normal(size=good.shape), good]).astype(np.float32)
    _, mixtures = jax.lax.scan(window, jaxica.identify(good, 6, init=start), windows)
    alike = (mixtures.mixing * start).sum(1) > 0.98
    assert mixtures.ok.tolist() == [False, True, False, False, True]
    assert alike[0, :5].all() and alike[1].all() and alike[4].all()


@quiet
def test_heavy_tails_are_counted():
    rng = np.random.default_rng(5)
    for law, share in ("student", 0.8), ("cauchy", 0.5):
        counts = jaxica.count_sources(kind(4, 3, 20_000, law)(rng, 32)[0])
        assert (counts >= 3).all()
        assert (counts == 3).mean() >= share


def test_a_count_that_is_only_a_lower_bound_says_so():
    y = kind(3, 30, 50_000, "rare")(np.random.default_rng(6), 1)[0][0]
    with pytest.warns(jaxica.IdentificationWarning, match="lower bound"):
        assert jaxica.count_sources(y) == 6
    with pytest.warns(jaxica.IdentificationWarning, match="hold more"):
        mixture = jaxica.identify(y, "auto")
    assert (mixture.status, mixture.n_sources) == (Status.MORE_SOURCES, 3)


@quiet
def test_a_count_is_ok_only_where_a_further_source_would_have_shown():
    rng = np.random.default_rng(8)
    y, a = kind(4, 6, 5000, "laplace", 20)(rng, 40)
    plain = kind(4, 4, 5000, "sparse", 20)(rng, 24)[0]
    mixture = jaxica.identify(np.concatenate([y, plain]), "auto", method="phi")
    count, ok = np.asarray(mixture.n_sources), np.asarray(mixture.ok)
    assert (count[:40] < 6).mean() > 0.5  # so few samples cannot show all six
    assert ok[:40].mean() < 0.15 and ((count == 4) & ok)[40:].mean() > 0.8
    assert np.abs(a.mT @ mixture.mixing[:40]).max(2)[ok[:40]].min(initial=1) > np.cos(np.radians(30))
    assert mixture.mixing.shape[-1] == count.max()


@quiet
@pytest.mark.slow
def test_a_source_that_no_eigenvalue_shows_is_counted():
    rng, turns = np.random.default_rng(7), np.radians(np.r_[np.zeros(16), np.linspace(5, 45, 32)])
    a = np.zeros((48, 4, 2))
    a[:, 0, 0], a[:, 0, 1], a[:, 1, 1] = 1, np.cos(turns), np.sin(turns)
    y = a @ LAWS["qpsk"](rng, (48, 2, 2000)) + 0.25 * problems.gaussian(rng, (48, 4, 2000), True)
    mixture, by_eigenvalues = jaxica.identify(y, "auto", method="phi"), jaxica.count_sources(y)
    assert (mixture.n_sources[:16] == 1).all() and mixture.ok[:16].all()
    assert (mixture.n_sources[16:] == 2).sum() > (by_eigenvalues[16:] == 2).sum()
    nearest = np.abs(a.mT @ mixture.mixing).max(1)[:, 0]
    assert (nearest[mixture.ok] > np.cos(np.radians(15))).all()
