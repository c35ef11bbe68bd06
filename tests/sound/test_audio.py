import os
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.audio import TONES, coded, coincident, toned
from jaxica import audio
from jaxica._src.result.status import PYTHON
from jaxica._src.sound import recording, wiener
from jaxica._src.sound.separation import separate_sound

pytestmark = pytest.mark.filterwarnings("error")


def voices(count, seconds=4.0, rate=16000, seed=0):
    """Speech-like sound of unit variance: syllables of gliding harmonics, with pauses."""
    rng = np.random.default_rng(seed)
    sources = np.zeros((count, int(seconds * rate)))
    for source in sources:
        start = int(rng.uniform(0, 0.1) * rate)
        while start < len(source):
            n = int(rng.uniform(0.15, 0.35) * rate)
            phase = 2 * np.pi * np.cumsum(rng.uniform(110, 250) * np.linspace(1, rng.uniform(0.85, 1.15), n))
            syllable = sum(rng.normal() / k * np.sin(k * (phase / rate + k)) for k in range(1, 14))
            source[start : start + n] = (syllable * np.hanning(n))[: len(source) - start]
            start += n + int(rng.uniform(0, 0.15) * rate)
    return (sources - sources.mean(1, keepdims=True)) / sources.std(1, keepdims=True)


def breathy(count, seed):
    """Voices with noise up to the top of the spectrum, where codecs save their bits."""
    sources = voices(count, seed=seed)
    return sources * (1 + 0.3 * np.random.default_rng(seed).normal(size=sources.shape))


def panned(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def angles(truth, estimate):
    """From each column of `truth` to the nearest of `estimate`, which must be a different one for each."""
    a, b = (x / np.linalg.norm(x, axis=0) for x in (truth, estimate.astype(float)))
    cosines = np.abs(a.T @ b)
    assert len(set(cosines.argmax(1))) == len(cosines)
    return np.arccos(np.minimum(cosines.max(1), 1))


def error(truth, result):
    return np.degrees(angles(truth, result.mixing)).max()


def sdr(truth, estimate):
    return -20 * np.log10(np.tan(angles(truth.T - truth.mean(1), estimate.T))).mean()


def warned(y, n_sources, match):
    with pytest.warns(RuntimeWarning, match=match) as record:
        result = audio.separate(y, n_sources)
    assert [str(w.message) for w in record] == [result.advice]
    assert result.ok is False
    assert np.isfinite(result.sources).all()
    np.testing.assert_allclose(np.linalg.norm(result.mixing, axis=0), 1, atol=1e-6)
    return result


A, S = panned(10, 45, 100), voices(3)
Y = A @ S


@pytest.fixture(scope="module", autouse=True)
def optimized_filter():
    """Unlike the other kernels of the suite, it runs for longer than it compiles."""
    options = {"xla_backend_optimization_level": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            wiener, "_filter_block", jax.jit(wiener._filter_block, static_argnums=4, compiler_options=options)
        )
        yield


@pytest.fixture(scope="module")
def plain():
    return audio.separate(Y, 3)


@pytest.mark.parametrize(
    "mixing",
    [A, panned(5, 40, 80, 130), np.array([[1, 0, 1, 1, 0], [1, 1, 0, -1, 0], [0, 1, 1, 1, 1]])],
    ids=["2x3", "2x4", "3x5"],
)
def test_more_sources_than_channels(mixing):
    sources = voices(mixing.shape[1], seconds=7, seed=1)
    y = mixing @ sources
    result = audio.separate(y + 5, "auto")
    assert result.ok is True and result.advice == ""
    assert result.sources.shape == sources.shape
    assert error(mixing, result) < 0.3
    assert sdr(sources, result.sources) > sdr(sources, np.linalg.pinv(mixing) @ y) + 8
    np.testing.assert_allclose(result.mixing @ result.sources, y, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (3, 2), (3, 3)])
def test_no_more_sources_than_channels_matches_the_true_inverse(shape):
    rng = np.random.default_rng(2)
    mixing, sources = rng.normal(size=shape), S[: shape[1]]
    y = mixing @ sources + 0.01 * rng.normal(size=(shape[0], S.shape[1]))
    result = audio.separate(y, "auto")
    assert result.ok and result.mixing.shape == shape
    assert sdr(sources, result.sources) > sdr(sources, np.linalg.pinv(mixing) @ y) - 0.5


def test_order_and_sign_are_canonical_and_runs_repeat(plain):
    np.testing.assert_allclose(plain.mixing, A, atol=2e-3)
    shuffled = audio.separate(-A[:, [2, 0, 1]] @ S[[2, 0, 1]], 3)
    np.testing.assert_allclose(shuffled.mixing, A, atol=2e-3)
    np.testing.assert_array_equal(audio.separate(Y, 3).sources, plain.sources)


@pytest.mark.parametrize(
    "dtype, scale, offset, wanted",
    [
        (np.int16, 32767, 0, np.float32),
        (np.uint8, 127, 128, np.float32),
        (np.int32, 2**31 - 1, 0, np.float64),
        (np.float16, 6e4, 0, np.float32),
        (np.float32, 1e-30, 0, np.float32),
        (np.float64, 1e300, 0, np.float64),
        (np.float64, 1, 1e6, np.float64),
    ],
)
def test_any_dtype_and_scale(plain, dtype, scale, offset, wanted):
    gain = scale / np.abs(Y).max()
    y = gain * Y + offset
    result = audio.separate((y.round() if np.issubdtype(dtype, np.integer) else y).astype(dtype), "auto")
    assert result.ok and result.sources.dtype == result.mixing.dtype == wanted
    assert error(A, result) < 0.3
    assert np.std(result.sources.astype(float) / gain - plain.sources) < 0.1


def test_jax_input(plain):
    np.testing.assert_allclose(audio.separate(jnp.asarray(Y), 3).mixing, plain.mixing, atol=1e-4)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_sample_rate(plain, rate):
    sources = voices(3, rate=rate)
    result = audio.separate(A @ sources, 3, sample_rate=rate)
    assert result.ok and error(A, result) < 0.3
    assert sdr(sources, result.sources) > sdr(S, plain.sources) - 1


@pytest.mark.parametrize(
    "mixing, spoil",
    [
        (A, lambda y: np.pad(y, ((0, 0), (200_000, 100_000))) + 0.5),
        (A, lambda y: y * (np.arange(y.shape[1]) // 16000 != 1)),
        (A, lambda y: y.clip(*np.quantile(y, [0.01, 0.99]))),
        (A * [1, 0.1, 0.01], np.asarray),
        (A * [[1], [0.01]], np.asarray),
        (np.vstack([A, A[:1], [0, 0, 0]]), np.asarray),
    ],
    ids=["silence", "dropout", "clipping", "loudness", "channel gains", "duplicated and dead channels"],
)
def test_awkward_recordings(mixing, spoil):
    result = audio.separate(spoil(mixing @ S), "auto")
    assert result.ok and len(result.sources) == 3
    assert error(mixing, result) < 0.5
    assert np.isfinite(result.sources).all()


def test_long_memory_map_needs_no_more_working_memory_and_no_compilation(plain, tmp_path, caplog):
    peaks = []
    for repeats in (10, 30):
        np.tile((Y.T * 2000).astype(np.int16), (repeats, 1)).tofile(tmp_path / f"{repeats}.raw")
        y = np.memmap(tmp_path / f"{repeats}.raw", np.int16, "r").reshape(-1, 2).T
        tracemalloc.start()
        with jax.log_compiles():
            result = audio.separate(y, 3)
        peaks.append(tracemalloc.get_traced_memory()[1] - result.sources.nbytes)
        tracemalloc.stop()
    assert "Compiling" not in caplog.text
    assert peaks[1] < peaks[0] + 1e6
    # The blocks' seams fall at another place in each repetition.
    for copy in np.split(result.sources, repeats, axis=1)[:5]:
        assert sdr(S, copy) > sdr(S, plain.sources) - 0.5


@pytest.mark.parametrize("room", ["delays", "reverberation"])
def test_convolutive_mixture_is_reported(room):
    if room == "delays":
        response = np.eye(4000)[[[0, 0, 0], [3, 9, 6]]]
    else:
        response = 0.04 * np.random.default_rng(3).normal(size=(2, 3, 4000)) * np.exp(-np.arange(4000) / 800)
        response[..., 0] = 1
    spectra = np.fft.rfft(A[..., None] * response, S.shape[1]) * np.fft.rfft(S)
    warned(np.fft.irfft(spectra.sum(1)), 3, "does not fit an instantaneous mixture")


@pytest.mark.parametrize("spoil", [np.asarray, lambda y: coded(y, "VORBIS", 0.8)], ids=["lossless", "Vorbis"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_coincident_pair_in_a_room_is_reported(seed, spoil):
    """Unlike steady harmonics, whispers leave no tile that one echo dominates."""
    rng = np.random.default_rng(seed)
    syllables = np.sin(np.arange(S.shape[1]) / 16000 * rng.uniform(5, 12, (3, 1))) ** 8
    y = coincident(rng, syllables * rng.normal(size=S.shape), direct_db=8)
    warned(spoil(y), 3, "does not fit an instantaneous mixture")


@pytest.mark.parametrize("subtype", ["MPEG_LAYER_III", "VORBIS", "OPUS"])
@pytest.mark.parametrize("mixing", [panned(15, 52, 72), panned(0, 45, 90)], ids=["between", "on the axes"])
def test_lossy_coding_invents_no_source_and_hides_none(subtype, mixing):
    result = audio.separate(coded(mixing @ breathy(3, 0), subtype, 0.8), "auto")
    assert result.ok and len(result.sources) == 3 and error(mixing, result) < 1


@pytest.mark.parametrize("seed", range(4))
def test_a_weak_stray_of_coding_is_left_out_or_reported(seed):
    """Two sources sound a low note in phase, and the codec removes the rest of its tiles."""
    t = np.arange(S.shape[1]) / 16000
    note = np.sin(2 * np.pi * 60 * t) * np.sin(np.pi * np.clip((t - 1) / 0.4, 0, 1)) ** 2
    y = coded(panned(15, 72) @ (breathy(2, seed) + np.outer([1, 0.4], note)), "VORBIS", 0.8)
    result, _ = separate_sound(y, None, 16000, PYTHON)
    assert len(result.sources) == 2 if result.ok else "lossy coding" in result.advice


@pytest.mark.parametrize(
    "mixing",
    [panned(15, 35, 68) * [1, 1, 0.003], panned(20, 60, 64) * [1, 1, 0.03], panned(15, 68) * [1, 0.003]],
    ids=["faint", "close", "beside one"],
)
def test_a_source_that_a_codec_could_have_made_is_counted_in_a_lossless_recording(mixing):
    """It is heard only above 4 kHz, where the others mask it."""
    t = np.arange(S.shape[1]) / 16000
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=len(t)))
    hiss = np.fft.irfft(spectrum * (np.arange(len(spectrum)) > len(spectrum) / 2)) * np.sin(8 * t) ** 8
    sources = [*S[: mixing.shape[1] - 1], hiss]
    result = audio.separate(mixing @ sources, "auto")
    assert result.ok and len(result.sources) == len(sources) and error(mixing, result) < 0.3


def test_a_barely_heard_source_is_reported():
    warned(panned(15, 35, 68) * [1, 1, 0.03] @ breathy(3, 0), "auto", "faint, or close to a louder one")


@pytest.mark.parametrize("level", [0.3, 1])
def test_the_treble_that_a_codec_merges_is_not_taken_for_a_source(level):
    """Both voices hiss at the same times, and Vorbis keeps one direction for that."""
    t = np.arange(S.shape[1]) / 16000
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=(2, len(t))))
    hiss = np.fft.irfft(spectrum * (np.arange(spectrum.shape[1]) >= len(t) / 4)) * np.sin(2 * t) ** 8
    y = coded(panned(41, 73) @ (voices(2) + level * hiss), "VORBIS")
    warned(y, "auto", "lossy coding")
    result = audio.separate(y, 2)
    assert result.ok and error(panned(41, 73), result) < 1


@pytest.mark.parametrize("degrees", [17, 24, 66])
def test_a_lone_talker_that_coding_splits_is_not_counted_twice(degrees):
    y = coded(panned(degrees) @ breathy(1, 0), "VORBIS")
    result, _ = separate_sound(y, None, 16000, PYTHON)
    assert len(result.sources) == 1 if result.ok else "in doubt" in result.advice
    assert audio.separate(y, 1).ok


@pytest.mark.parametrize("seed", range(4))
def test_a_talker_that_coding_blurs_is_counted_or_reported(seed):
    y = coded(panned(10, 35, 58, 82) * [1, 1, 0.2, 1] @ breathy(4, seed), "VORBIS")
    result, _ = separate_sound(y, None, 16000, PYTHON)
    assert len(result.sources) == 4 if result.ok else "in doubt" in result.advice


@pytest.mark.parametrize("silence", [0, 5])
def test_a_brief_sound_is_not_counted_but_its_count_can_be_given(silence):
    mixing = panned(15, 45, 80)
    y = np.pad(mixing @ voices(3, seconds=1.5), [(0, 0), (0, silence * 16000)])
    warned(y, "auto", "may never be heard alone")
    result = audio.separate(y, 3)
    assert result.ok and error(mixing, result) < 1


def test_a_step_in_one_channels_gain_does_not_double_the_count():
    y = panned(25, 65) @ voices(2, seconds=8)
    y[1, 4 * 16000 :] /= 2
    warned(y, "auto", "a step in a gain")


@pytest.mark.parametrize("tone", TONES)
def test_a_filter_on_one_channel_adds_no_source(tone):
    y = toned(panned(25, 60) @ breathy(2, seed=0), tone)
    result = separate_sound(y, None, 16000, PYTHON)[0]
    assert len(result.sources) == 2 or not result.ok


def test_sources_in_different_bands_are_counted():
    spectra, hertz = np.fft.rfft(breathy(2, seed=0)), np.fft.rfftfreq(64000, 1 / 16000)
    result = audio.separate(panned(40, 52) @ np.fft.irfft(spectra * [hertz < 900, hertz > 700]), "auto")
    assert result.ok and error(panned(40, 52), result) < 0.5


def test_a_pause_that_loses_a_channel_is_no_source():
    """What a coarse MP3 does to a source near an axis."""
    mixing, pause = panned(60, 81), np.arange(S.shape[1]) > 3 * 16000
    y = mixing @ S[:2] * ~pause
    y[1] += 0.003 * pause * np.random.default_rng(0).normal(size=len(pause))
    result = audio.separate(y, "auto")
    assert result.ok and len(result.sources) == 2 and error(mixing, result) < 0.3


def test_hum_in_two_sources_is_not_a_third():
    t = np.arange(10 * 16000) / 16000
    mixing, hums = panned(20, 50), 0.2 * np.sin(2 * np.pi * np.array([[60], [60.03]]) * t)
    result = audio.separate(mixing @ (voices(2, seconds=10) + hums), "auto")
    assert result.ok and len(result.sources) == 2 and error(mixing, result) < 0.3


@pytest.mark.parametrize("count", [8, 12])
def test_a_crowd_is_counted_right_or_reported(count):
    result, _ = separate_sound(panned(*np.linspace(0, 90, count)) @ breathy(count, 0), None, 16000, PYTHON)
    assert not result.ok or len(result.sources) == count


def test_stated_errors_include_the_bias_of_coding():
    mixing, ratios = panned(15, 52, 72), []
    for seed in range(3):
        result, errors = separate_sound(coded(mixing @ breathy(3, seed), "VORBIS", 0.8), 3, 16000, PYTHON)
        ratios.append(angles(mixing, result.mixing) / errors)
    assert np.sqrt(np.mean(np.square(ratios))) < 2


def test_a_faint_high_source_is_found_over_a_loud_bass():
    t = np.arange(S.shape[1]) / 16000
    hiss = np.fft.rfft(np.random.default_rng(0).normal(size=len(t)))
    cymbal = np.fft.irfft(hiss * (np.arange(len(hiss)) > len(hiss) / 2)) * np.exp(-30 * (t % 0.25))
    result = audio.separate(A @ [3 * np.sin(500 * t), S[0], 0.5 * cymbal], "auto")
    assert result.ok and len(result.sources) == 3 and error(A, result) < 0.3


def test_stated_errors_match_real_ones():
    ratios = []
    for seed in range(8):
        y = A @ breathy(3, seed) + 0.02 * seed * np.random.default_rng([seed, 1]).normal(size=Y.shape)
        result, errors = separate_sound(y, 3, 16000, PYTHON)
        ratios.append(angles(A, result.mixing) / errors)
    assert 0.5 < np.sqrt(np.mean(np.square(ratios))) < 2
    assert np.sort(separate_sound(Y, 4, 16000, PYTHON)[1])[-2:].tolist() == [
        pytest.approx(0, abs=0.01),
        np.pi / 2,
    ]


@pytest.mark.parametrize("n_channels", [2, 9])
def test_the_filter_is_the_gaussian_posterior_over_a_wide_range_of_variances(n_channels):
    rng = np.random.default_rng(0)
    rows, null = np.split(np.linalg.qr(rng.normal(size=(12, 12)))[0], [n_channels])
    variance = 1e-6 + 10 ** rng.uniform(-8, 0, (12, 200))
    start = np.tensordot(rows.T @ rows, np.sqrt(variance)[:, None] * rng.normal(size=(12, 2, 200)), 1)
    mean, spread = jax.jit(wiener._posterior)(*(x.astype(np.float32) for x in (start, rows, null, variance)))
    for k, v in enumerate(variance.T):
        gain = (v * rows).T @ np.linalg.solve(v * rows @ rows.T, rows)
        np.testing.assert_allclose(mean[..., k], gain @ start[..., k], atol=0.01 * v.max() ** 0.5)
        np.testing.assert_allclose(spread[:, k], v - np.diag(gain) * v, atol=0.01 * v.max())


def test_many_sources_stay_finite_through_silence_and_a_lone_tone():
    mixing = panned(*range(0, 180, 15))
    y = mixing[:, 5:6] * np.sin(np.arange(16000)) * (np.arange(16000) > 8000)
    sources = wiener.extract(recording.read(y, 16000), mixing)
    np.testing.assert_allclose(mixing @ sources, y, atol=1e-3)


def test_wrong_number_of_sources_is_reported():
    assert error(A, warned(Y, 4, "fewer sources than asked, 3 of 4")) < 0.3
    warned(Y, 2, "more sources than asked, 3 against 2")
    warned(A[:, :1] @ S[:1], 3, "fewer sources than asked, 1 of 3")


@pytest.mark.parametrize("n_sources", [3, "auto"])
def test_noise_is_reported(n_sources):
    warned(np.random.default_rng(4).normal(size=Y.shape), n_sources, "No direction stands out")


def test_a_lone_click_is_reported():
    warned(np.eye(2, 20000, 9000, dtype=np.int16), 2, "No direction stands out")


@pytest.mark.parametrize(
    "y, cause",
    [
        (np.where(np.arange(Y.shape[1]) == 60000, np.nan, Y), "non-finite"),
        (Y.T, r"pass y\.T"),
        (Y[0], "mono"),
        (Y[:1], "mono"),
        (Y[:, :500], "too short"),
        (Y[:, :0], "too short"),
        (np.full(Y.shape, 128, np.uint8), "silent"),
        (Y + 0j, "complex"),
        (Y > 0, "dtype bool"),
        (Y[None], "one recording at a time"),
    ],
)
def test_bad_recording(y, cause):
    with pytest.raises(ValueError, match=cause):
        audio.separate(y, 3)


def test_bad_options():
    for n_sources in (0, 33, 2.5, "three", None, True):
        with pytest.raises(ValueError, match="n_sources must be"):
            audio.separate(Y, n_sources)
    with pytest.raises(ValueError, match="hertz"):
        audio.separate(Y, 3, sample_rate=16)


@pytest.mark.skipif("JAXICA_DATA" not in os.environ, reason="JAXICA_DATA names no folder of recordings")
@pytest.mark.parametrize(
    "name, stem, count, target",
    [
        ("dev3_female4", "dev3_female4_inst", 4, 19.5),
        ("dev1_female3", "dev1_female4", 3, 13),
        ("dev1_wdrums", "dev1_wdrums_inst", 3, 13),
    ],
)
def test_sisec(name, stem, count, target):
    read, folder = pytest.importorskip("soundfile").read, Path(os.environ["JAXICA_DATA"]) / "sisec"
    result = audio.separate(read(folder / f"{name}_inst_mix.wav", dtype="int16")[0].T, "auto")
    truth = np.stack([read(folder / f"{stem}_src_{r + 1}.wav")[0][-160000:] for r in range(count)])
    assert result.ok and len(result.sources) == count
    assert sdr(truth, result.sources) >= target
