import itertools

import numpy as np
import pytest

import jaxica
from tests import problems, reference
from tests.problems import degrees, quiet


@pytest.mark.parametrize("name", ["phi", "psi", "gamma"])
def test_detectors_match_the_paper_and_vanish_on_rank_one_only(name):
    rng = np.random.default_rng(0)
    u, v = problems.columns(rng, 2, 3, 1, complex=True)
    x, y = u @ u.conj().T, v @ v.conj().T
    detector = getattr(jaxica, name)
    np.testing.assert_allclose(detector(x, y), getattr(reference, name)(x, y), atol=1e-6)
    assert np.abs(detector(x, x)).max() < 1e-6 < 0.01 < np.abs(detector(x + y, x + y)).max()


def test_limits():
    def row(**options):
        return [jaxica.max_sources(j, **options) for j in range(2, 9)]

    assert row(method="phi") == row(method="psi") == [2, 4, 6, 10, 15, 20, 26]
    assert row(method="phi", complex=True) == [2, 4, 9, 14, 21, 30, 40]
    assert row() == row(method="gamma") == [2, 4, 7, 13, 20, 29, 41]
    assert row(complex=True) == [2, 5, 13, 24, 39, 59, 85]


@pytest.mark.parametrize(("n_sensors", "complex"), [(3, False), (4, False), (5, False), (3, True), (4, True)])
def test_psi_reaches_no_further_than_phi(n_sensors, complex):
    """Theorem 5 needs the psi of all ordered pairs to be independent, which ends at the limit of phi."""

    def independent(n_sources):
        a = problems.columns(np.random.default_rng(1), n_sensors, n_sources, complex=complex)
        terms = np.einsum("ir,jr->rij", a, a.conj())
        rows = np.array([reference.psi(x, y).ravel() for x, y in itertools.permutations(terms, 2)])
        return np.linalg.matrix_rank(np.hstack([rows.real, rows.imag])) == len(rows)

    limit = jaxica.max_sources(n_sensors, complex=complex, method="psi")
    assert independent(limit)
    assert not independent(limit + 1)


@pytest.mark.parametrize(
    ("method", "n_sensors", "complex"),
    [("phi", 2, False), ("phi", 8, False), ("phi", 5, True), ("psi", 5, False), ("psi", 3, True)],
)
def test_exact_cumulants_at_the_limit_with_any_signs(x64, method, n_sensors, complex):
    rng = np.random.default_rng(2)
    n_sources = jaxica.max_sources(n_sensors, complex=complex, method=method)
    a, k = (
        problems.columns(rng, 6, n_sensors, n_sources, complex=complex),
        problems.kurtoses(rng, 6, n_sources),
    )
    mixture = jaxica.decompose(problems.exact(a, k), n_sources, method=method, refine=None, solver="jacobi")
    assert mixture.ok.all()
    assert degrees(a, mixture.mixing).max() < 1e-3
    np.testing.assert_allclose(
        np.sort(mixture.autocumulants * mixture.scale[:, None] ** 4), np.sort(k), rtol=1e-6
    )
    np.testing.assert_allclose(mixture.unmixing, np.linalg.pinv(mixture.mixing), atol=1e-8)


@quiet
def test_float32_is_accurate_without_refinement():
    rng = np.random.default_rng(3)
    a = problems.columns(rng, 12, 8, 20)
    mixture = jaxica.decompose(
        problems.exact(a, problems.kurtoses(rng, 12, 20)), 20, refine=None, solver="jacobi"
    )
    assert mixture.mixing.dtype == np.float32
    assert np.median(degrees(a, mixture.mixing)) < 0.05


@quiet
@pytest.mark.parametrize(
    ("n_sensors", "n_sources", "complex", "count", "share"),
    [
        pytest.param(5, 13, False, 50, 0.9, marks=pytest.mark.slow),
        (3, 5, True, 50, 0.95),
        (12, 48, False, 6, 1),
    ],
)
def test_defaults_solve_hard_sizes_and_know_when_they_have(x64, n_sensors, n_sources, complex, count, share):
    rng = np.random.default_rng(4)
    a = problems.columns(rng, count, n_sensors, n_sources, complex=complex)
    mixture = jaxica.decompose(problems.exact(a, problems.kurtoses(rng, count, n_sources)), n_sources)
    solved = degrees(a, mixture.mixing).max(1) < 1e-3
    assert mixture.ok.mean() >= share
    assert solved[np.asarray(mixture.ok)].all()


def test_optax_alone_solves_algorithm_3(x64):
    rng = np.random.default_rng(5)
    a = np.stack([problems.spread_columns(rng, 4, 6) for _ in range(3)])
    c = problems.exact(a, problems.kurtoses(rng, 3, 6))
    mixture = jaxica.decompose(c, 6, method="gamma", solver="optax", refine=None)
    assert mixture.ok.all()
    assert degrees(a, mixture.mixing).max() < 0.01


def test_a_search_is_solved_only_at_the_level_of_the_stated_noise():
    rng = np.random.default_rng(6)
    a = problems.spread_columns(rng, 4, 7)
    c = problems.exact(a, np.ones(7)) + 1e-3 * problems.exact(
        problems.columns(rng, 4, 30), rng.normal(size=30)
    )
    with pytest.warns(jaxica.IdentificationWarning, match="1 of 2 .* NOT_CONVERGED"):
        mixture = jaxica.decompose(np.stack([c, c]), 7, noise=np.array([0, 2e-3]))
    assert mixture.status.tolist() == [jaxica.Status.NOT_CONVERGED, jaxica.Status.OK]
    assert degrees(a, mixture.mixing[1]).max() < 2
