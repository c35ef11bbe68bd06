import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxica
from tests import problems

pytestmark = pytest.mark.usefixtures("x64")


def scalar(*arrays):
    """A generic real function of every entry."""
    return sum((x.ravel() @ jnp.exp(1j * np.arange(x.size) ** 2)).real for x in arrays)


def assert_gradient(function, x, direction):
    """`function` returns a value and `ok`."""
    both = jax.jit(jax.value_and_grad(function, has_aux=True))
    (_, ok), gradient = both(x)
    step = 1e-5
    expected = (both(x + step * direction)[0][0] - both(x - step * direction)[0][0]) / (2 * step)
    assert np.all(ok)
    np.testing.assert_allclose((gradient * direction).sum().real, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("n_sensors", "n_sources", "complex", "options"),
    [
        (3, 4, True, {}),
        pytest.param(3, 4, False, {**problems.AS_PRINTED, "solver": "jacobi"}, marks=pytest.mark.slow),
        pytest.param(4, 2, False, {"method": "jade", "solver": "optax"}, marks=pytest.mark.slow),
        (3, 3, True, {"method": "infomax"}),
        pytest.param(4, 3, False, {}, marks=pytest.mark.slow),
    ],
)
def test_identify_and_separate_on_data_that_is_already_white(n_sensors, n_sources, complex, options):
    rng = np.random.default_rng(0)
    y = problems.observed(rng, problems.spread_columns(rng, n_sensors, n_sources, complex), 12_001)
    if n_sources >= n_sensors:
        y = np.linalg.solve(np.linalg.cholesky(np.cov(y)), y)

    def function(y):
        m = jaxica.identify(y, n_sources, **options)
        return scalar(m.mixing, m.autocumulants, m.scale, m.residual, jaxica.separate(y[:, :9], m)), m.ok

    assert_gradient(function, y, problems.gaussian(rng, y.shape, complex))


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"method": "psi", "refine": None, "solver": "jacobi"}, marks=pytest.mark.slow),
        pytest.param({"method": "gamma", "refine": None}, marks=pytest.mark.slow),
    ],
)
def test_decompose_on_exact_cumulants_with_equal_and_mixed_kurtoses(options):
    rng = np.random.default_rng(1)
    a, k = problems.spread_columns(rng, 3, 4), np.array([[1.0, 1, 1, 1], [1, -1, 1, -1]])

    a /= np.linalg.norm(a, axis=0)

    def through(a):
        mixing = jax.vmap(lambda c: jaxica.decompose(c, 4, **options).mixing)(
            jaxica.simulate.exact_cumulant(a, k)
        )
        return jaxica.metrics.match_columns(jax.lax.stop_gradient(a), mixing)

    direction = rng.normal(size=a.shape)
    moved = jax.jit(lambda a: jax.jvp(through, (a,), (direction,))[1])(a)
    np.testing.assert_allclose(moved, [direction - a * (a * direction).sum(0)] * 2, atol=1e-7)


def test_joint_off_diagonalization_of_a_noisy_set():
    rng = np.random.default_rng(2)
    q, hollow = np.linalg.qr(rng.normal(size=(4, 4)))[0], np.triu(rng.normal(size=(9, 4, 4)), 1)

    def function(matrices):
        result = jaxica.joint_off_diagonalize(matrices, solver="jacobi")
        return scalar(result.basis), result.ok

    assert_gradient(
        function,
        q @ (hollow + hollow.mT) @ q.T + 0.05 * rng.normal(size=hollow.shape),
        rng.normal(size=hollow.shape),
    )


def test_a_member_that_is_not_determined_keeps_its_derivative():
    rng = np.random.default_rng(5)
    y = rng.normal(size=(3, 5000))

    def function(y):
        mixture = jaxica.identify(y, 4)
        return scalar(
            mixture.mixing, jaxica.separate(y[:, :9], mixture)
        ), mixture.status == jaxica.Status.NOT_DETERMINED

    assert_gradient(function, y, rng.normal(size=y.shape))


@pytest.mark.slow
def test_second_derivative_through_the_default_path():
    rng = np.random.default_rng(3)
    y = problems.observed(rng, problems.spread_columns(rng, 3, 4))
    direction = np.tanh(y[::-1])
    first = jax.grad(lambda t: scalar(jaxica.identify(y + t * direction, 4).mixing))
    both = jax.jit(lambda t: jax.jvp(first, (t,), (1.0,)))
    np.testing.assert_allclose(both(0.0)[1], (both(1e-5)[0] - both(-1e-5)[0]) / 2e-5, rtol=1e-5)


@pytest.mark.slow
def test_gains_are_learnt_upstream_while_failed_members_add_no_gradient():
    rng = np.random.default_rng(4)
    a, gains = problems.spread_columns(rng, 3, 4), np.array([1, 0.7, 1.4])
    y = gains[:, None] * problems.observed(rng, np.tile(a, (512, 1, 1)), 2000)
    y[0], y[1, 2], y[2] = 0, y[1, 0], rng.normal(size=y[2].shape)
    spoilt = np.zeros(y.shape)
    spoilt[3, 0, 5] = np.nan
    y, spoilt = y.astype(np.float32), spoilt.astype(np.float32)

    def loss(logs, y, init):
        corrected = y * jnp.exp(logs.mean() - logs)[:, None] + spoilt
        # The caller's own vmap over hundreds of members is what could deadlock batched LAPACK.
        mixture = jax.vmap(lambda y, init: jaxica.identify(y, 4, init=init))(corrected, init)
        misfit = jnp.where(mixture.ok, ((mixture.mixing - a) ** 2).sum((1, 2)), 0)
        return misfit.sum() / mixture.ok.sum(), mixture

    optimized = {"xla_backend_optimization_level": 1}  # it runs for longer than it compiles
    step = jax.jit(jax.grad(loss, argnums=(0, 1), has_aux=True), compiler_options=optimized)
    logs, init, optimizer = (
        jnp.zeros(3, np.float32),
        np.tile(a, (512, 1, 1)).astype(np.float32),
        optax.sgd(0.4),
    )
    state = optimizer.init(logs)
    for _ in range(12):
        (gradient, by_sample), mixture = step(logs, y, init)
        updates, state = optimizer.update(gradient, state)
        logs, init = logs + updates, mixture.mixing
    assert not mixture.ok[:4].any()
    assert np.isfinite(by_sample).all()
    assert not by_sample[:4].any()
    np.testing.assert_allclose(np.exp(logs - logs[0]), gains, rtol=0.02)


@pytest.mark.slow
def test_an_eager_gradient_warns_of_a_failed_member_and_gives_it_none():
    y = np.random.default_rng(0).laplace(size=(2, 2, 500))
    y[1, 0, 7] = np.nan
    with pytest.warns(jaxica.IdentificationWarning, match="NOT_FINITE"):
        gradient = jax.grad(lambda y: jaxica.identify(y, 1, method="infomax").unmixing.sum())(y)
    assert gradient[0].any()
    assert not gradient[1].any()
