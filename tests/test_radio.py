"""Bearings, against plane waves written out in NumPy."""

import jax
import numpy as np
import pytest

import jaxica
from jaxica import simulate

RNG = np.random.default_rng(0)
SCATTERED = RNG.uniform(-3, 3, (5, 2))
AZIMUTHS = RNG.uniform(-np.pi, np.pi, (3, 40))


def waves(positions, azimuths, dtype=np.complex64):
    x, y = positions.T[..., None]
    paths = x * np.cos(azimuths[..., None, :]) + y * np.sin(azimuths[..., None, :])
    return np.exp(2j * np.pi * paths).astype(dtype)


def gap(first, second):
    return np.abs(np.angle(np.exp(1j * (np.asarray(first, float) - second)))).max()


@pytest.mark.parametrize("spread", [0.1, 1, 8])
def test_any_planar_array_whatever_the_scale_and_phase_of_the_columns(spread):
    gains = np.logspace(-30, 30, 40) * np.exp(1j * np.arange(40))
    found = jaxica.radio.bearings(
        (gains * waves(spread * SCATTERED, AZIMUTHS)).astype("F"), spread * SCATTERED
    )
    assert (found.shape, found.dtype) == (AZIMUTHS.shape, np.float32)
    assert gap(found, AZIMUTHS) < 1e-5


@pytest.mark.parametrize("axis", [0, 0.7, np.pi / 2, -1.2])
def test_a_line_gives_the_mirror_image_on_its_anticlockwise_side(axis):
    positions = 0.45 * np.arange(5)[:, None] * np.array([np.cos(axis), np.sin(axis)]) + [2, -1]
    found = jaxica.radio.bearings(waves(positions, AZIMUTHS), positions)
    assert gap(found, axis + np.arccos(np.cos(AZIMUTHS - axis))) < 1e-3


def test_it_inverts_steering_and_a_missing_column_has_no_bearing():
    mixing = np.array(simulate.steering(SCATTERED, AZIMUTHS))
    mixing[..., 0], mixing[..., 0, 1] = 0, np.inf
    found = np.asarray(jaxica.radio.bearings(mixing, SCATTERED))
    assert np.isnan(found[:, :2]).all()
    assert gap(found[:, 2:], AZIMUTHS[:, 2:]) < 1e-5


def test_derivatives_in_double_precision_agree_with_finite_differences(x64):
    rng = np.random.default_rng(1)
    noise, drift = rng.normal(size=(5, 3, 2)) @ [1, 1j], rng.normal(size=(5, 2))
    mixing = waves(SCATTERED, AZIMUTHS[0, :3], complex) + 0.05 * rng.normal(size=(5, 3))

    def total(t):
        return jaxica.radio.bearings(mixing + t * noise, SCATTERED + t * drift).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(np.array([-1e-6, 0, 1e-6]))
    assert values.dtype == np.float64
    assert float(slopes[1]) == pytest.approx(float(values[2] - values[0]) / 2e-6, rel=1e-6)
    assert jax.eval_shape(jaxica.radio.bearings, mixing.astype("F"), SCATTERED).dtype == np.float32


@pytest.mark.parametrize(
    ("mixing", "positions", "message"),
    [
        (np.ones(5, complex), SCATTERED, "antennas, emitters"),
        (np.ones((5, 2)), SCATTERED, "mixing is real"),
        (np.ones((5, 2), complex), SCATTERED.T, r"\(5, 2\), an x and a y"),
        (np.ones((3, 5, 2), complex), [SCATTERED] * 2, "batch"),
        (np.ones((5, 2), complex), np.ones((5, 2)), "not all the same"),
        (np.ones((5, 2), complex), SCATTERED * np.nan, "finite"),
    ],
)
def test_bad_input_is_named(mixing, positions, message):
    with pytest.raises(ValueError, match=message):
        jaxica.radio.bearings(mixing, positions)
