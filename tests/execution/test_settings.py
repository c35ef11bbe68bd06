"""A caller's settings, tools and threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest

import jaxica
from tests import problems

RNG = np.random.default_rng(0)
A = problems.spread_columns(RNG, 3, 4, complex=True)
Y = problems.observed(RNG, np.tile(A, (2, 1, 1))).astype(np.complex64)


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(jax.disable_jit, marks=pytest.mark.slow),
        partial(jax.numpy_dtype_promotion, "strict"),
        pytest.param(partial(jax.numpy_rank_promotion, "raise"), marks=pytest.mark.slow),
    ],
    ids=["no jit", "strict dtypes", "no rank promotion"],
)
def test_settings_change_nothing(setting):
    def everything():
        mixture = jaxica.identify(Y, 4, mask=np.arange(5000) > 9)
        moments = jaxica.Moments.of(Y[..., :2500]).update(Y[..., 2500:])
        return (
            jaxica.separate(Y, mixture),
            jaxica.identify(moments, 4, init=mixture).mixing,
            jaxica.metrics.angular_error(A, mixture.mixing),
            jaxica.standard_errors(Y, mixture),
            jaxica.count_sources(Y),
            jax.grad(lambda y: jaxica.identify(y, 4).mixing[0, 0].real)(Y[0]),
        )

    expected = everything()
    with setting():
        found = everything()
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, expected)


def test_an_exported_function_that_returns_a_mixture_serializes():
    exported = jax.export.export(jax.jit(partial(jaxica.identify, n_sources=4)))(Y)
    mixture = jax.export.deserialize(exported.serialize()).call(Y)
    assert mixture.method == "phi"
    np.testing.assert_allclose(mixture.mixing, jaxica.identify(Y, 4).mixing, atol=1e-4)


def test_calls_from_several_threads_leave_the_blas_threads_as_they_were():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    y = RNG.laplace(size=(64, 3, 5000))
    jaxica.cumulant(y)
    with threadpoolctl.threadpool_limits(3, "blas"):
        before = threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(jaxica.cumulant, [y] * 40))
        assert threadpoolctl.threadpool_info() == before
