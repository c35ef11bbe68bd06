"""Every fit has three components and about 20000 samples, so that they share one compilation."""

import mne
import numpy as np
import pytest

from jaxica import IdentificationWarning
from jaxica.metrics import angular_error, si_sdr
from jaxica.mne import fit_ica

RNG = np.random.default_rng(0)
S = RNG.laplace(size=(3, 20_000)) * [[3], [2], [1]]
A = np.array([[1, 0.3, 0.1], [0.5, -1, 0.2], [0.1, 0.6, 1], [-0.4, 0.2, -0.7], [0.3, 0.9, -0.5]])


def recording(y, kinds="eeg"):
    """With a channel that records the first source, as an EOG does the blinks."""
    kinds = [kinds] * len(y) if isinstance(kinds, str) else kinds
    info = mne.create_info([*["Fpz", "C3", "C4", "Pz", "Oz"][: len(y)], "eye"], 100, [*kinds, "eog"])
    with info._unlock():
        info["highpass"] = 1.0
    return mne.io.RawArray(np.vstack([y, 1e-5 * S[0]]), info)


def degrees(truth, ica):
    return np.degrees(angular_error(truth, ica.pre_whitener_ * ica.get_components())).max()


def test_the_result_works_with_the_rest_of_mne(tmp_path):
    raw = recording(1e-5 * A @ S).set_montage("easycap-M1")
    before = raw.get_data()
    ica = fit_ica(raw, 3)
    np.testing.assert_array_equal(raw.get_data(), before)
    assert type(ica) is mne.preprocessing.ICA and "jaxica" in repr(ica)
    assert degrees(A, ica) < 2 and np.degrees(ica.errors_).max() < 2
    sources = ica.get_sources(raw).get_data()
    np.testing.assert_allclose(np.abs(np.corrcoef(sources, S)[:3, 3:]), np.eye(3), atol=0.03)
    np.testing.assert_allclose(sources.std(1), 1)
    assert len(ica.plot_components(show=False).axes) == 3

    ica.exclude, _ = ica.find_bads_eog(raw, measure="correlation", threshold=0.9)
    assert ica.exclude == [0]
    ica.save(tmp_path / "saved-ica.fif")
    cleaned = mne.preprocessing.read_ica(tmp_path / "saved-ica.fif").apply(raw.copy()).get_data("eeg")
    assert np.std(1e5 * cleaned - A[:, 1:] @ S[1:]) < 0.03 * np.std(A[:, :1] @ S[:1])


def test_bad_channels_and_spans_are_left_out():
    y = 1e-5 * A @ S
    y[1], y[:, 500:900] = RNG.normal(size=20_000), 1e-3 * RNG.normal(size=(5, 400))
    raw = recording(y).set_annotations(mne.Annotations(5, 4, "BAD_move"))
    raw.info["bads"] = ["C3"]
    ica = fit_ica(raw)
    assert ica.ch_names == ["Fpz", "C4", "Pz", "Oz"] and (ica.n_components_, ica.n_samples_) == (3, 19_600)
    assert degrees(np.delete(A, 1, 0), ica) < 2


def test_channel_types_count_alike_whatever_their_units():
    mixing = A * [[1, 1, 0], [1, 1, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]  # only the MEG sees the last source
    raw = recording(mixing @ S * ([[1e-5]] * 3 + [[1e-13]] * 2), ["eeg"] * 3 + ["mag"] * 2)
    assert si_sdr(S, fit_ica(raw).get_sources(raw).get_data()).min() > 25


@pytest.mark.filterwarnings("ignore:.*unstable mixing matrix")
@pytest.mark.parametrize("projection", [False, True])
def test_an_average_reference_lowers_the_rank(projection):
    raw = recording(1e-5 * A[:4] @ S + 1e-5 * RNG.normal(size=20_000))
    raw.set_eeg_reference(projection=projection).apply_proj()
    assert degrees(A[:4] - A[:4].mean(0), fit_ica(raw)) < 2
    with pytest.raises(ValueError, match="4 channels have rank 3"):
        fit_ica(raw, 4)


@pytest.mark.filterwarnings("error::jaxica.IdentificationWarning")
@pytest.mark.slow
def test_a_gaussian_background_is_no_failure_unless_it_is_all():
    noise = np.random.default_rng(1).normal(size=S.shape)
    errors = np.degrees(fit_ica(recording(1e-5 * A @ [S[0], *noise[1:]])).errors_)
    assert errors[0] < 2 and errors[1:].min() > 10
    with pytest.warns(IdentificationWarning, match="0 of the 3 maps"):
        fit_ica(recording(1e-5 * A @ noise))


def test_data_that_are_not_preloaded(tmp_path):
    recording(1e-5 * A @ S).save(tmp_path / "a_raw.fif")
    raw = mne.io.read_raw(tmp_path / "a_raw.fif")
    for inst in raw, mne.make_fixed_length_epochs(raw, 2):
        assert degrees(A, fit_ica(inst, 3)) < 2 and not inst.preload


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_components": 6}, "greater than"), ({"method": "fast"}, "method"), ({"mask": True}, "annotate")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit_ica(recording(1e-5 * A @ S), **options)
