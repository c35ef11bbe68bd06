import os
import re
import subprocess
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.stats
import soundfile

import jaxica
from jaxica import cli
from jaxica._src.result.status import advice
from jaxica.cli.report import WORDS
from jaxica.metrics import angular_error, si_sdr
from tests.recordings import LAWS

A = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1.0]]) + 0.2
RNG = np.random.default_rng(0)
S = RNG.normal(size=(4, 20_000)) * (RNG.random((4, 20_000)) < 0.2)
Y = A[:, :3] @ S[:3]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "use_compilation_cache", lambda: None)  # it would outlast the test
    return lambda command: (cli.main(command.split()), *capsys.readouterr())


def worst_degrees(truth, estimate):
    return np.degrees(angular_error(truth, estimate)).max()


FORMATS = {
    "npy": (lambda path, x: np.save(path, x), np.load),
    "npz": (lambda path, x: np.savez(path, x=x, rate=250), lambda path: dict(np.load(path))["sources"]),
    "mat": (
        lambda path, x: scipy.io.savemat(path, {"x": x, "rate": 250}),
        lambda p: scipy.io.loadmat(p)["sources"],
    ),
    "tsv": (lambda path, x: np.savetxt(path, x, delimiter="\t"), np.loadtxt),
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("transposed", [False, True])
def test_sources_come_back_in_the_format_and_layout_given(run, suffix, transposed):
    write, read = FORMATS[suffix]
    write(f"in.{suffix}", Y.T + 1e9 if transposed else Y)
    code, out, _ = run(f"separate in.{suffix} --out out")
    assert code == 0
    assert "device: " in out and "3 sensors x 20000 samples" in out and "3 sources, status OK" in out
    found = read(f"out/in_sources.{suffix}")
    assert si_sdr(S[:3], found.T if transposed else found).min() > 25


def test_unequal_files_share_one_result_and_a_bad_one_stops_nothing(run):
    recordings = {"three.npy": Y, "four.npy": (A @ S)[:, :19_000], "two.npy": A[:2, :2] @ S[:2]}
    for name, y in recordings.items():
        np.save(name, y)
    Path("bad.npy").write_text("not an array")
    code, _, err = run("identify three.npy bad.npy four.npy two.npy --out all.npz")
    assert code == 1 and err.startswith("jaxica: bad.npy: ") and err.count("\n") == 1
    mixture, stored = jaxica.load("all.npz"), dict(np.load("all.npz"))
    assert stored["file"].tolist() == list(recordings)
    assert stored["n_samples"].tolist() == [20_000, 19_000, 20_000]
    for k, (name, j, r) in enumerate([("three.npy", 3, 3), ("four.npy", 3, 4), ("two.npy", 2, 2)]):
        assert (stored["n_sensors"][k], stored["n_sources"][k]) == (j, r)
        assert worst_degrees(A[:j, :r], mixture.mixing[k, :j, :r]) < 5
        run(f"identify {name} --out alone.npz --force")
        np.testing.assert_array_equal(mixture.unmixing[k, :r, :j], jaxica.load("alone.npz").unmixing)


def test_a_batch_reports_each_member(run):
    batch = np.stack([Y, RNG.normal(size=Y.shape), Y * np.nan])
    np.save("batch.npy", batch.transpose(1, 2, 0))
    assert "--axes 1,2" in run("identify batch.npy --out r.npz")[2]
    code, out, _ = run("identify batch.npy --axes 1,2 --sources 3 --out r.npz")
    assert code == 3 and "3 mixtures of 3 sensors" in out
    assert re.findall(r"status (\w+)", out) == ["OK", "NOT_DETERMINED", "NOT_FINITE"]
    assert jaxica.load("r.npz").ok.tolist() == [True, False, False]


def test_missing_values_stop_or_are_skipped(run):
    table = pd.DataFrame({"time": np.arange(20_000) / 250, "a": Y[0], "$b_$": Y[1], "c": Y[2]})
    table.loc[10, "c"] = np.nan
    table.to_csv("in.csv", index=False)
    code, _, err = run("separate in.csv --out out")
    assert code == 1 and "Line 12, c" in err and not Path("out").exists()
    assert run("separate in.csv --out out --skip-missing --plot")[0] == 0
    found = pd.read_csv("out/in_sources.csv", index_col="time")
    np.testing.assert_allclose(found.index, table["time"])
    assert np.flatnonzero(found.isna().any(axis=1)).tolist() == [10]
    assert si_sdr(S[:3, 11:], found.to_numpy().T[:, 11:]).min() > 25
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")


def test_spans_annotated_as_bad_stay_out_of_the_fit(run):
    y = 1e-5 * Y
    y[:, :4000] = 3e-5 * A[:, 3:] @ S[3:, :4000]
    raw = mne.io.RawArray(y, mne.create_info(3, 100, "eeg")).set_annotations(mne.Annotations(0, 40, "bad"))
    raw.save("in_raw.fif", fmt="double")
    assert run("separate in_raw.fif --out out")[0] == 0
    found = mne.io.read_raw("out/in_raw_sources_raw.fif").get_data()
    assert np.isfinite(found).all() and si_sdr(S[:3, 4000:], found[:, 4000:]).min() > 25


def test_the_foetus_is_found_in_the_ecg_with_no_options(run, data):
    Path("ecg.dat").symlink_to(data / "foetal_ecg/foetal_ecg.dat")
    assert run("separate ecg.dat --out out")[0] in (0, 3)
    power = np.loadtxt("out/ecg_sources.dat")[:, 1:].T ** 2
    echoes = np.fft.irfft(np.abs(np.fft.rfft(power - power.mean(1, keepdims=True), 5000)) ** 2)
    beats = 60 * 250 / (75 + echoes[:, 75:250].argmax(1))
    regular = echoes[:, 75:250].max(1) > 0.3 * echoes[:, 0]
    assert np.abs(beats[regular] - 134).min() < 4 and np.abs(beats[regular] - 81).min() < 4


def test_sound_from_one_file_or_one_for_each_sensor(run):
    t = np.arange(48_000) / 16_000
    pitch, rhythm = np.array([[140], [205], [310]]), np.array([[1.3], [1.9], [2.3]])
    phase = 2 * np.pi * pitch * t + 8 * np.sin(5 * rhythm * t)
    voices = sum(np.sin(k * phase) / k for k in range(1, 12)) * np.sin(np.pi * rhythm * t) ** 4
    pan = np.stack([f(np.radians([15, 45, 80])) for f in (np.cos, np.sin)])
    y = pan @ voices
    soundfile.write("loud.wav", 3 * y.T, 16_000, "FLOAT")
    for name, channel in zip(["left.flac", "right.flac"], y / 5, strict=True):
        soundfile.write(name, channel, 16_000)
    assert run("separate loud.wav left.flac right.flac --out out")[0] == 0
    for name in "loud_source{}.wav", "left_source{}.flac":
        found = np.stack([soundfile.read("out/" + name.format(r))[0] for r in (1, 2, 3)])
        assert np.abs(found).max() < 1 and si_sdr(voices, found).min() > 15

    assert run("identify loud.wav --out r.npz")[0] == 0
    mixture = jaxica.load("r.npz")
    assert worst_degrees(pan, mixture.mixing) < 1 and 0 < np.degrees(mixture.errors).max() < 1
    separated = jaxica.audio.separate(3 * y.astype(np.float32), 3).sources
    cumulants = [scipy.stats.kstat(source.astype(float), 4) for source in separated]
    np.testing.assert_allclose(mixture.autocumulants * mixture.scale**4, cumulants, rtol=0.01)
    soundfile.write("right.flac", y[1] / 5, 8000)
    assert "48000 samples at 8000 Hz" in run("identify left.flac right.flac --out other.npz")[2]


@pytest.mark.slow
def test_time_structure_separates_gaussian_sources_here_and_in_the_estimator(run):
    x = LAWS["modes"](np.random.default_rng(0), (2, 3000))
    np.save("y.npy", y := [[1, 0.6], [0.5, 1]] @ x)
    run("separate y.npy --sources 2 --statistics 1x20 --out sources")
    assert si_sdr(x, np.load("sources/y_sources.npy")).min() > 20
    ica = jaxica.sklearn.ICA(2, statistics=jaxica.Tiles(1, 20))
    sources = ica.fit_transform(y.T).T
    assert si_sdr(x, sources).min() > 20
    np.testing.assert_allclose(sources.std(1), 1)
    jaxica.save("result.npz", ica.mixture_)
    stored = jaxica.load("result.npz")
    assert stored.statistics == (1, 20)
    np.testing.assert_array_equal(stored.noise, ica.mixture_.noise)


def test_output_replaces_nothing_unasked(run):
    Path("b").mkdir()
    np.savez("in.npz", y=Y)
    np.savez("b/in.npz", y=Y)
    assert run("separate in.npz b/in.npz --out out")[0] == 0
    assert sorted(os.listdir("out")) == ["in-2_sources.npz", "in_sources.npz"]
    for command in "identify in.npz --out out/in_sources.npz", "separate in.npz --out out":
        Path("out/in_sources.npz").write_text("mine")
        code, _, err = run(command)
        assert code == 1 and "--force" in err and Path("out/in_sources.npz").read_text() == "mine"
        assert run(command + " --force")[0] == 0 and Path("out/in_sources.npz").read_bytes()[:2] == b"PK"
    assert "is an input" in run("identify in.npz --out in.npz --force")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "No such file"),
        ("empty.mat", "Cannot read it as MAT"),
        ("empty.wav", "as sound"),
        ("mono.wav", "mono"),
        ("two.npz", "--variable"),
        ("two.npz --variable c", "named 'c'"),
        ("two.npz --variable a --sources 9", "up to 4"),
        ("two.npz --variable b", "Sample 1 of sensor 1 is not finite"),
        ("objects.npy", "Cannot read it as NPY"),
        ("flat.npy", "too little rank"),
    ],
)
def test_bad_input_gives_one_line(run, arguments, message):
    Path("empty.mat").touch()
    Path("empty.wav").touch()
    soundfile.write("mono.wav", np.zeros(100), 8000)
    np.savez("two.npz", a=Y, b=Y * np.nan)
    np.save("objects.npy", np.array([[{}] * 2] * 2))
    np.save("flat.npy", Y * 0)
    code, _, err = run(f"identify {arguments} --out r.npz")
    assert code == 1 and message in err and err.count("\n") == 1
    assert not Path("r.npz").exists()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15")
def test_the_command_starts_without_the_libraries_that_few_runs_need():
    script = "import sys, jaxica.cli.commands; print({'optax', 'scipy.io'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_without_extras_the_demo_runs_and_the_rest_name_theirs(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "soundfile", "tqdm", "matplotlib", "sklearn", "mne"]))
import jaxica.cli
print("codes", [jaxica.cli.main(c.split()) for c in ("demo --mixtures 8", "identify a.csv --out r.npz")])
for name in "plot", "sklearn":
    try:
        getattr(jaxica, name)
    except ImportError as error:
        print(error, file=sys.stderr)
for name in "pandas", "soundfile", "tqdm":
    del sys.modules[name]
jaxica.cli.main("identify a.edf --out r.npz".split())
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, encoding="utf-8"
    )
    assert "codes [0, 1]" in done.stdout, done.stderr
    assert float(re.search(r"median ([\d.]+)", done.stdout)[1]) < 10
    assert re.findall(r'pip install "\.\[(\w+)\]"', done.stderr) == ["cli", "plot", "sklearn", "mne"]
    assert list((tmp_path / "jaxica").glob("*/*-cache")), "compiled code is kept for the next run"


@pytest.mark.skipif("JAXICA_DATA" not in os.environ, reason="JAXICA_DATA names the folder of real recordings")
def test_radio_frames_are_joined(run):
    Path("iq.mat").symlink_to(Path(os.environ["JAXICA_DATA"], "iq/client_x1_for_az.mat"))
    _, out, _ = run("identify iq.mat --variable output_samples_* --sources 1 --out r.npz")
    assert "6 mixtures of 4 complex sensors x 2560 samples" in out
    frames = scipy.io.loadmat("iq.mat")
    y = np.concatenate([frames[f"output_samples_frame_{k}"] for k in range(1, 21)], axis=-1)
    np.testing.assert_allclose(jaxica.load("r.npz").mean, y.mean(-1))


def test_two_real_emitters_are_found_in_their_sum(run, data):
    """Each file has one emitter, whose column is that file's principal axis. Their pilots are the same, so
    the samples are shuffled."""
    rng, emitters = np.random.default_rng(0), []
    for name in "x1", "x4":
        frames = scipy.io.loadmat(data / f"iq/client_{name}_for_az.mat")
        y = np.concatenate([frames[f"output_samples_frame_{k}"] for k in range(1, 21)], axis=-1)
        y = y - y.mean(-1, keepdims=True)
        emitters.append(y[..., rng.permutation(2560)] / y.std((1, 2), keepdims=True))
    truth = np.stack([np.linalg.svd(y, full_matrices=False)[0][..., 0] for y in emitters], -1)
    np.save("sum.npy", sum(emitters))
    run("identify sum.npy --sources 2 --out r.npz")
    mixture = jaxica.load("r.npz")
    errors = np.degrees(angular_error(truth, mixture.mixing))
    principal = np.linalg.svd(sum(emitters), full_matrices=False)[0][..., :2]
    assert mixture.ok.mean() > 0.5
    assert errors[mixture.ok].max() < 3 * np.degrees(mixture.errors[mixture.ok].max())
    assert np.median(errors) < np.median(np.degrees(angular_error(truth, principal))) / 3


def test_advice_is_given_in_terms_of_the_options():
    assert "--skip-missing" in advice(jaxica.Status.NOT_FINITE, WORDS)
    assert "--sources" in advice(jaxica.Status.NOT_DETERMINED, WORDS)
