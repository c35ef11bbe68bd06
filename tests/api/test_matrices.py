import jax
import numpy as np
import pytest

import jaxica
from jaxica import Status
from tests import problems
from tests.problems import degrees, quiet

pytestmark = quiet


def matrices(a, diagonals):
    return np.einsum("...ir,...kr,...jr->...kij", a, diagonals, a.conj())


@pytest.mark.parametrize(("n", "n_sources", "complex"), [(6, 6, False), (4, 3, True), (4, 9, True)])
def test_exact_sets_are_solved_and_others_flagged(x64, n, n_sources, complex):
    rng = np.random.default_rng(0)
    a, d = problems.columns(rng, 16, n, n_sources, complex=complex), rng.normal(size=(16, 12, n_sources))
    d[::2] **= 2
    d[-1, :, 0], d[-2] = -2 * d[-1, :, 1], 0
    m = matrices(a, d)
    m[-3, 0, 0, 0], m[-4] = np.nan, problems.gaussian(rng, m[0].shape, complex)
    found = jaxica.decompose_matrices(m, n_sources)
    assert found.status.tolist() == [Status.OK] * 12 + [4, Status.NOT_FINITE, 4, 4]
    assert degrees(a[:12], found.mixing[:12]).max() < 1e-5
    np.testing.assert_allclose(matrices(found.mixing, found.diagonals)[:12], m[:12], atol=1e-6)


@pytest.mark.parametrize(("n", "n_sources"), [(4, 3), (3, 4)])
def test_the_gradient_of_a_noisy_set_agrees_with_differences(x64, n, n_sources):
    rng = np.random.default_rng(1)
    a, (noise, direction) = problems.spread_columns(rng, n, n_sources), rng.normal(size=(2, 10, n, n))
    m, weights = matrices(a, rng.normal(size=(10, n_sources))) + 0.01 * noise, rng.normal(size=a.shape)

    def loss(m):
        found = jaxica.decompose_matrices(m, n_sources)
        return (found.mixing * weights).sum() + (found.diagonals**2).sum(), found

    both = jax.jit(jax.value_and_grad(loss, has_aux=True))
    (_, found), gradient = both(m)
    ahead, behind = (both(m + t * direction)[0][0] for t in (1e-5, -1e-5))
    assert found.ok
    assert degrees(a, found.mixing).max() < 2
    np.testing.assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-5, rtol=1e-5)


@pytest.mark.parametrize(("shape", "n_sources"), [((9, 4, 4), 7), ((5, 4, 4), 6), ((1, 4, 4), 2)])
def test_too_many_columns_are_refused(shape, n_sources):
    with pytest.raises(ValueError, match="determine at most"):
        jaxica.decompose_matrices(np.ones(shape), n_sources)
