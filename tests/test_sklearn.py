import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import subspace_angles
from sklearn.decomposition import FastICA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxica
from jaxica.metrics import angular_error, si_sdr
from jaxica.sklearn import ICA

A = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1.0]]) + 0.2


def mixed(n_sources, n_samples=1000, complex=False):
    """`(samples, 3)`, its mixing matrix and its sources."""
    rng = np.random.default_rng(0)
    shape = (n_samples, n_sources)
    S = rng.normal(size=shape) * (rng.random(shape) < 0.2)
    mixing = A[:, :n_sources]
    if complex:
        S, mixing = (x * np.exp(2j * np.pi * rng.random(x.shape)) for x in (S, mixing))
    return S @ mixing.T + 5, mixing, S


def worst_degrees(truth, estimate):
    return np.degrees(angular_error(truth, estimate)).max()


# The checks fit a few Gaussian or uniform samples, which determine nothing.
@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning", "ignore:fit keeps no moments")
@parametrize_with_checks(
    [ICA()], expected_failed_checks=lambda _: {"check_complex_data": "complex input is supported"}
)
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_stands_in_for_fastica():
    X, _, S = mixed(3)
    usual = {"n_components": 3, "whiten": "unit-variance", "max_iter": 500, "tol": 1e-5, "random_state": 0}
    ours, theirs = (make_pipeline(StandardScaler(), kind(**usual)) for kind in (ICA, FastICA))
    found = ours.fit_transform(X)
    assert si_sdr(S.T, found.T).min() > 15
    assert si_sdr(theirs.fit_transform(X).T, found.T).min() > 15
    np.testing.assert_allclose(found.std(0), 1)
    np.testing.assert_allclose(ours.inverse_transform(found), X)


@pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
@pytest.mark.slow
def test_fewer_components_span_what_fastica_keeps():
    rng = np.random.default_rng(1)
    X = rng.laplace(size=(1000, 5)) @ rng.normal(size=(5, 5)) * [100, 30, 1, 1, 0.1] + 7
    theirs = FastICA(2, random_state=0).fit(X)
    expected = theirs.inverse_transform(theirs.transform(X))
    for ica in ICA(2).fit(X), ICA(2).partial_fit(X[:400]).partial_fit(X[400:]):
        sources = ica.transform(X, copy=False)
        np.testing.assert_allclose(ica.inverse_transform(sources, copy=False), expected, atol=1e-6)
        np.testing.assert_allclose(sources.std(0), 1)
    X[500, 4] = 1e5  # a spike claims no axis
    assert np.degrees(subspace_angles(theirs.mixing_, ICA(2).fit(X).mixing_)).max() < 1
    with pytest.raises(ValueError, match="4 samples are too few for 5"):
        ICA().fit(X[:4])


@pytest.mark.slow
def test_it_counts_more_components_than_features_and_likelihood_separates_them_better(optimized):
    X, mixing, S = mixed(4, 20_000)
    quality = []
    for ica in ICA("auto"), ICA(4, refine="likelihood"):
        ica = pickle.loads(pickle.dumps(ica.fit(X)))
        assert ica.components_.shape == (4, 3)
        assert worst_degrees(mixing, ica.mixing_) < 5
        found = ica.transform(X)
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found.std(0), 1)
        remixed = ica.mixture_.mixing @ jaxica.separate(X.T, ica.mixture_)
        np.testing.assert_allclose(ica.inverse_transform(found), remixed.T + X.mean(0), atol=1e-2)
        quality.append(si_sdr(S.T, found.T))
    assert (quality[1] > quality[0]).all() and (quality[0] > 0).all()


def test_the_default_is_the_rank():
    X, mixing, _ = mixed(2)
    ica = ICA().fit(X)
    assert ica.n_components_ == 2
    assert worst_degrees(mixing, ica.mixing_) < 5


def test_float64_keeps_its_digits_under_an_offset():
    X, _, _ = mixed(3)
    found = ICA().fit_transform(X + 1e9)
    assert found.dtype == np.float64 and not jax.config.jax_enable_x64
    np.testing.assert_allclose(found, ICA().fit_transform(X), atol=1e-4)


def test_complex_input():
    X, mixing, _ = mixed(3, complex=True)
    ica = ICA().fit(X)
    assert worst_degrees(mixing, ica.mixing_) < 10
    np.testing.assert_allclose(ica.transform(X).std(0), 1)
    np.testing.assert_allclose(ica.inverse_transform(ica.transform(X)), X)


def test_chunks_give_the_fit_of_the_whole():
    X, _, _ = mixed(3)
    ica = ICA().partial_fit(X[:1]).partial_fit(X[1:600])
    with pytest.raises(ValueError, match="NaN"):
        ica.partial_fit(np.full((5, 3), np.nan))
    ica = pickle.loads(pickle.dumps(ica)).partial_fit(X[600:])
    np.testing.assert_allclose(ica.components_, ICA().partial_fit(X).components_, atol=1e-6)
    with pytest.warns(UserWarning, match="starts again"):
        ICA().fit(X).partial_fit(X)


def test_data_frames():
    frame = pd.DataFrame(mixed(3)[0], columns=list("abc"))
    ica = ICA(whiten="arbitrary-variance").set_output(transform="pandas").fit(frame)
    assert list(ica.transform(frame)) == ["ica0", "ica1", "ica2"]
    np.testing.assert_allclose(np.linalg.norm(ica.mixing_, axis=0), 1)
    with pytest.raises(ValueError, match="feature names"):
        ica.transform(frame[list("cba")])


def test_gaussian_data_warn():
    with pytest.warns(jaxica.IdentificationWarning, match="Gaussian"):
        assert not ICA().fit(np.random.default_rng(0).normal(size=(1000, 3))).mixture_.ok
