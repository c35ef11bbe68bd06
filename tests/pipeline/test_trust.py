"""Invariances, statuses, refusals, counts and error bars."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxica
from jaxica import Status
from tests import problems
from tests.problems import degrees, quiet


@pytest.fixture(scope="module", params=range(3))
def clean(request):
    rng = np.random.default_rng(request.param)
    y = problems.observed(rng, problems.spread_columns(rng, 4, 6))
    return rng, y, jaxica.identify(y, 6)


def test_scale_units_offset_and_order_change_nothing(clean):
    rng, y, expected = clean
    assert expected.ok
    np.testing.assert_array_equal(jaxica.identify(y, 6).mixing, expected.mixing)
    for changed in y * 1e-13, y * 1e12, y + 1000 * y.std(), rng.permutation(y, axis=1):
        mixture = jaxica.identify(changed, 6)
        assert mixture.ok
        np.testing.assert_allclose(mixture.mixing, expected.mixing, atol=1e-3)
        np.testing.assert_allclose(mixture.autocumulants, expected.autocumulants, rtol=3e-3)
    units = 10.0 ** rng.uniform(-6, 6, (4, 1))
    mixture = jaxica.identify(y * units, 6)
    undone = mixture.mixing / units
    np.testing.assert_allclose(undone / np.linalg.norm(undone, axis=0), expected.mixing, atol=1e-3)


@pytest.mark.parametrize(("dtype", "gain", "offset"), [(np.uint8, 10, 128), (np.float16, 1, 0)])
def test_narrow_types_give_the_answer_of_their_values(clean, dtype, gain, offset):
    stored = np.clip(clean[1] * gain + offset, -255 * (offset == 0), 255).astype(dtype)
    mixture = jaxica.identify(stored, 6)
    assert mixture.mixing.dtype == np.float32
    np.testing.assert_allclose(mixture.mixing, jaxica.identify(stored.astype(float), 6).mixing, atol=1e-3)


def test_a_member_is_untouched_by_its_batch_and_each_failure_has_its_status(clean):
    rng, y, expected = clean
    padded = np.hstack([np.full((4, 100), np.nan), y])
    batch, mask = np.stack([padded] * 7), np.tile(np.arange(5100) >= 100, (7, 1))
    mask[1] = True
    batch[2, 3] = batch[2, 0]
    batch[3] = rng.normal(size=padded.shape)
    batch[4] = problems.observed(rng, problems.spread_columns(rng, 4, 3), 5100)
    mask[5, 140:] = mask[6] = False
    with pytest.warns(
        jaxica.IdentificationWarning, match="1 of 7.*NOT_FINITE.*usable rank is 3.*4 of 7"
    ) as caught:
        mixture = jaxica.identify(batch, 6, mask=mask)
    assert len(caught) == 1
    assert (
        mixture.status.tolist()
        == [Status.OK, Status.NOT_FINITE, Status.TOO_LITTLE_RANK] + [Status.NOT_DETERMINED] * 4
    )
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(mixture))
    assert not mixture.mixing[1:3].any()
    np.testing.assert_allclose(mixture.mixing[0], expected.mixing, atol=1e-3)


def test_redundant_sensors_are_harmless_while_the_rank_suffices(clean):
    _, y, expected = clean
    eye, average = np.eye(4), np.eye(5) - 1 / 5
    for montage in np.vstack([eye[:2], 0 * eye[:1], eye[2:]]), np.vstack([eye, 3 * eye[1:2]]), average[:, :4]:
        mixture = jaxica.identify((montage @ y + 7).astype(np.float32), 6, tolerance=np.radians(15))
        assert mixture.ok  # in sensors that stretch some angles threefold
        assert mixture.rank == 4
        assert degrees(montage @ expected.mixing, mixture.mixing).max() < 0.1


def test_one_unusable_mixture_raises_with_the_way_out(clean):
    y = clean[1].copy()
    y[3] = y[0] - y[1]
    with pytest.raises(
        ValueError, match="usable rank is 3: ask for at most n_sources=3, or for method='phi'"
    ):
        jaxica.identify(y, 4)
    y[0, 17] = np.inf
    with pytest.raises(ValueError, match="not finite"):
        jaxica.identify(y, 6)


@quiet
@pytest.mark.parametrize("method", ["auto", "jade"])
def test_a_gaussian_source_has_no_estimate_and_leaves_the_others_theirs(method):
    """Its column cannot be told from a direction of the noise."""
    rng = np.random.default_rng(3)
    x = np.concatenate([rng.laplace(size=(128, 3, 5000)), rng.normal(size=(128, 1, 5000))], axis=1)
    mixture = jaxica.identify(problems.spread_columns(rng, 4, 4) @ x, 4, method=method)
    assert ((np.degrees(mixture.errors) < 10).sum(1) == 3).mean() > 0.95


@quiet
def test_jade_is_not_ok_where_noise_hides_a_source():
    rng = np.random.default_rng(7)
    a = problems.columns(rng, 512, 4, 4)
    heavy = problems.observed(rng, a, noise=0.3)
    light = a @ rng.uniform(-(3**0.5), 3**0.5, heavy.shape) + 0.3 * rng.normal(size=heavy.shape)
    for y in heavy, light:
        mixture = jaxica.identify(y, 4, method="jade")
        worst, ok = degrees(a, mixture.mixing).max(-1), np.asarray(mixture.ok)
        assert (worst > 30).sum() > 80
        assert (ok & (worst > 30)).mean() <= 0.02
        assert ok[worst < 10].mean() > 0.8


@quiet
def test_ok_passes_good_answers_and_stops_bad_ones():
    rng = np.random.default_rng(4)
    a = problems.columns(rng, 512, 4, 6)
    mixture = jaxica.identify(problems.observed(rng, a, 10_000, noise=0.12), 6)
    worst, ok = degrees(a, mixture.mixing).max(1), np.asarray(mixture.ok)
    assert (worst[ok] > 30).mean() <= 0.02
    assert ok[worst < 10].mean() >= 0.8


@quiet
def test_a_spare_column_that_shares_a_source_is_not_ok():
    rng = np.random.default_rng(9)
    y = problems.columns(rng, 512, 4, 5) @ rng.choice([-1.0, 1], (512, 5, 10_000))
    assert jaxica.identify(y + 0.03 * rng.normal(size=y.shape), 6).ok.mean() <= 0.02


@quiet
def test_standard_errors_are_truthful_for_correlated_samples():
    rng = np.random.default_rng(5)
    a = problems.spread_columns(rng, 3, 4)
    y = np.repeat(problems.observed(rng, np.tile(a, (64, 1, 1)), 4000), 3, axis=-1)
    mixture = jaxica.identify(y, 4)
    stated = np.degrees(np.sqrt(np.mean(jaxica.standard_errors(y, mixture)[mixture.ok] ** 2)))
    assert 0.7 < stated / np.sqrt(np.mean(degrees(a, mixture.mixing[mixture.ok]) ** 2)) < 1.4


@quiet
@pytest.mark.parametrize(
    ("n_sources", "options"),
    [(3, {"method": "jade"}), (3, {"refine": "likelihood"}), ("auto", {"method": "phi"})],
)
@pytest.mark.slow
def test_standard_errors_are_truthful_on_every_route(n_sources, options, optimized):
    rng = np.random.default_rng(8)
    a = problems.spread_columns(rng, 3, 3)
    y = problems.observed(rng, np.tile(a, (32, 1, 1)))
    y[0] = problems.observed(rng, a[:, :2]) if n_sources == "auto" else y[0]
    mixture = jaxica.identify(y, n_sources, **options)
    errors = np.degrees(jaxica.standard_errors(y, mixture))
    right = np.asarray(mixture.n_sources == 3)
    assert mixture.ok[right].all()
    assert right[1:].mean() > 0.9
    assert (mixture.n_sources[0] == 2) == (errors[0, 2] > 89) == (n_sources == "auto")
    real = degrees(a, mixture.mixing[right, :, :3])
    assert 0.7 < np.linalg.norm(errors[right, :3]) / np.linalg.norm(real) < 1.4


def test_sources_are_counted():
    rng = np.random.default_rng(6)
    truth = np.repeat(np.arange(9), 7)
    y = np.array(
        [
            problems.observed(rng, problems.columns(rng, 5, r), 50_000, 0.1 * max(r / 5, 0.2) ** 0.5)
            for r in truth
        ]
    )
    counts = jaxica.count_sources(np.concatenate([y, np.nan * y[:1]]))
    assert (counts[:-1] == truth).mean() >= 0.9
    assert counts[-1] == -1


def test_an_empty_batch_works():
    y = np.zeros((0, 2, 50), np.float32)
    mixture = jaxica.identify(y, 2)
    assert mixture.mixing.shape == (0, 2, 2)
    assert jaxica.separate(y, mixture).shape == (0, 2, 50)


@pytest.mark.parametrize(
    ("shape", "n_sources", "options", "message"),
    [
        ((100_000, 4), 3, {}, r"\(samples, sensors\), transpose"),
        ((500,), 1, {}, "sensors, samples"),
        ((4, 3), 2, {}, "at least 5"),
        ((2, 500), 3, {}, "only up to 2.*jaxica.audio.separate"),
        ((3, 500), 5, {}, "unique decomposition only up to 4.*4 sensors"),
        ((4, 500), 8, {}, "only up to 7"),
        ((4, 500), 7, {"method": "psi"}, "limit is 6.*gamma"),
        ((4, 500), 0, {}, "positive integer"),
        ((4, 500), 2.5, {}, "positive integer"),
        ((4, 500), 3, {"method": "jade", "whiten": False}, "needs whitened"),
        ((4, 500), 3, {"method": "fast"}, "Unknown method"),
        ((4, 500), 3, {"refine": "yes"}, "Unknown refine"),
        ((4, 500), 3, {"solver": "adam"}, "Unknown solver"),
        ((4, 500), 3, {"mask": np.ones(499, bool)}, "mask has shape"),
        ((4, 500), 3, {"mask": np.arange(500)}, "not weights or indices"),
        ((4, 500), 3, {"init": np.ones((3, 4))}, "init has shape"),
        ((4, 500), 3, {"key": 0}, "JAX key"),
        ((4, 500), 3, {"method": "infomax", "refine": "cumulant"}, "takes no refine"),
        ((4, 500), 3, {"outliers": 3}, "Unknown outliers"),
        ((2000, 5000), 2000, {"method": "jade"}, "GiB.*fewer sensors.*infomax"),
    ],
)
def test_refusals_name_the_limit_and_the_way_out(shape, n_sources, options, message):
    with pytest.raises(ValueError, match=message):
        jaxica.identify(np.broadcast_to(np.float32(0), shape), n_sources, **options)


def test_counting_is_refused_under_jit():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda y: jaxica.identify(y, "auto"))(jnp.zeros((3, 100)))


@quiet
def test_a_source_that_one_sensor_hears_is_never_ok_on_a_chance_principal_axis():
    rng, a = np.random.default_rng(8), np.eye(4, 1)
    y = a @ rng.laplace(size=(200, 1, 2000)) + 0.35 * rng.normal(size=(200, 4, 2000))
    mixture = jaxica.identify(y, 1, method="infomax")
    assert not (mixture.ok & (degrees(a, mixture.mixing)[:, 0] > 15)).any()


@quiet
def test_sensors_that_hear_only_noise_do_not_inflate_the_errors():
    rng = np.random.default_rng(9)
    a = np.repeat(np.eye(8, 2), 2, 0)
    y = a @ rng.laplace(size=(15, 2, 5000)) + 0.3 * rng.normal(size=(15, 16, 5000))
    mixture = jaxica.identify(y, 2, method="infomax")
    assert mixture.ok.all()
    assert 0.5 < np.degrees(np.linalg.norm(mixture.errors)) / np.linalg.norm(degrees(a, mixture.mixing)) < 2
