import jax
import numpy as np
import pytest

import jaxica
from jaxica._src.api import moments
from tests import problems, reference


def skewed(rng, n_sensors, n_samples, complex):
    """Non-circular if complex, with an offset."""
    mixing = problems.gaussian(rng, (n_sensors, n_sensors + 1), complex)
    return mixing @ rng.exponential(size=(n_sensors + 1, n_samples)) + 5


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("n_sensors", "n_samples", "complex"), [(1, 50, False), (7, 20011, False), (3, 20011, True)]
)
def test_cumulant_matches_numpy_and_ignores_masked_samples(x64, n_sensors, n_samples, complex):
    rng = np.random.default_rng(0)
    y, mask = skewed(rng, n_sensors, n_samples, complex), rng.random(n_samples) < 0.7
    assert_close(jaxica.cumulant(y), reference.cumulant(y), 1e-11)
    assert_close(jaxica.cumulant(np.where(mask, y, np.nan), mask=mask), reference.cumulant(y[:, mask]), 1e-11)


def test_cumulant_of_a_batch_keeps_float32_and_its_axes():
    y = skewed(np.random.default_rng(1), 3, 15 * 400, False).reshape(3, 3, 5, 400).transpose(1, 2, 0, 3)
    c = jaxica.cumulant(y.astype(np.float32))
    assert c.dtype == np.float32
    assert_close(c, [[reference.cumulant(member) for member in row] for row in y], 1e-4)


@pytest.mark.parametrize("complex", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_moments_in_any_order_equal_the_whole(x64, complex):
    y = skewed(np.random.default_rng(2), 3, 3001, complex)
    y[:, 1000:2000] += 7  # the parts differ in their means
    first, second = jaxica.Moments.of(y[:, :1]), jaxica.Moments.of(y[:, 1001:2001]).update(y[:, 1:1001])
    merged = second.merge(first).update(y[:, 2001:]).update(y[:, :0])
    assert merged.count == 3001
    assert_close(merged.cumulant(), reference.cumulant(y), 1e-10)
    epochs = y[:, :3000].reshape(3, 3, 1000).swapaxes(0, 1)
    assert_close(jaxica.Moments.of(epochs).pool(0).cumulant(), reference.cumulant(y[:, :3000]), 1e-10)


@pytest.mark.slow
def test_a_long_memory_map_with_an_offset_streams_in_float32(tmp_path, monkeypatch):
    rng = np.random.default_rng(3)
    a = problems.spread_columns(rng, 3, 4)
    y = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, (3, 400_000))
    y[:] = problems.observed(rng, a, 400_000) + 1000
    monkeypatch.setattr(moments, "LONG", 8 * 12 * 10_000)
    assert_close(jaxica.cumulant(y), reference.cumulant(y.astype(float)), 1e-4)
    mixture = jaxica.identify(y, 4)
    assert mixture.ok
    assert problems.degrees(a, mixture.mixing).max() < 1


@pytest.mark.parametrize("shapes", [[(4, 4, 100_000), (4, 4, 1_000_000)], [(64, 4, 5000), (640, 4, 5000)]])
def test_working_memory_is_flat_in_samples_and_batch(shapes):
    compiled = [jax.jit(jaxica.cumulant).lower(jax.ShapeDtypeStruct(s, np.float32)).compile() for s in shapes]
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator's tiles only fill up at larger sizes")
    small, large = (c.memory_analysis().temp_size_in_bytes for c in compiled)
    assert large < 1.5 * small


def test_moments_refuse_what_does_not_match():
    three = jaxica.Moments.of(np.ones((3, 400)))
    with pytest.raises(ValueError, match="same"):
        three.update(np.ones((3, 3, 5, 400)))
    with pytest.raises(ValueError, match="transpose"):
        three.update(np.ones((400, 3)))
    with pytest.raises(ValueError, match="need the samples"):
        jaxica.identify(three, 3, refine="likelihood")


@pytest.mark.parametrize("n_sensors", [1, 5, 9])
def test_the_cumulants_gradient_agrees_with_differences_of_the_reference(x64, n_sensors):
    rng = np.random.default_rng(n_sensors)
    y, direction = rng.laplace(size=(2, n_sensors, 9001))
    weights = rng.normal(size=(n_sensors,) * 4)
    gradient = jax.grad(lambda y: (jaxica.cumulant(y) * weights).sum())(y)
    ahead, behind = ((reference.cumulant(y + t * direction) * weights).sum() for t in (1e-5, -1e-5))
    np.testing.assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-5, rtol=1e-6)
