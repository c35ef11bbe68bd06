"""Array, sound and EEG files as people save them. Nothing here compiles."""

import errno
import io
import re
from pathlib import Path

import mne
import numpy as np
import pytest
import scipy.io
import soundfile

from jaxica._src.result.files import atomic
from jaxica.cli import commands
from jaxica.cli.arguments import parser

RNG = np.random.default_rng(0)
Y, POSITIONS = RNG.laplace(size=(4, 1000)), RNG.normal(size=(4, 3))
COUNTS = RNG.integers(-30_000, 30_000, size=(4, 1000))
NAMES = ["Fz", "Cz", "Pz", "Oz"]
SOUND = 0.2 * np.sin(np.arange(32_000)[:, None] * [0.1, 0.17]) + 0.01 * RNG.normal(size=(32_000, 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, *options):
    return commands._read([Path(name)], parser().parse_args(["identify", str(name), "--out", "-", *options]))


def written(recording, sources):
    """The name of the first output."""
    ending, write = next(iter(recording.writers(sources).items()))
    with atomic(Path(ending)) as file:
        write(file)
    return ending


def cell(*items):
    cells = np.empty(len(items), object)
    for k, item in enumerate(items):
        cells[k] = item
    return cells


@pytest.mark.parametrize(
    ("content", "variable", "found"),
    [
        (
            {"EEG": {"data": Y, "times": np.arange(1000), "name": "a"}, "positions": POSITIONS},
            None,
            "EEG.data",
        ),
        ({"y": Y, "meta": {"positions": POSITIONS, "empty": {}}}, None, "y"),
        ({"runs": cell("a", {"y": Y})}, None, "runs{2}.y"),
        ({"a": {"data": Y, "xyz": POSITIONS}, "b": {"data": -Y}}, "a", "a.data"),
        ({"a": {"data": -Y}, "b": {"data": Y}}, "b.data", "b.data"),
        ({"s": np.array([(-Y,), (Y,)], [("y", object)])}, "s(2).y", "s(2).y"),
        (
            {"d": {"trial": cell(*np.hsplit(Y, 10))}},
            "d.trial{*}",
            "d.trial{1} to d.trial{10}, 10 joined in time",
        ),
        ({"frame_1": Y, "frame_info": {"xyz": POSITIONS}}, "frame_*", "frame_1"),
    ],
)
def test_the_recording_is_found_in_structs_and_cells(content, variable, found):
    scipy.io.savemat("in.mat", content)
    recording = read("in.mat", *["--variable", variable] * bool(variable))
    np.testing.assert_array_equal(recording.y, Y)
    assert recording.notes == [f"variable: {found}"]


@pytest.mark.parametrize("other", [{"data": Y, "baseline": Y[:, :100]}, cell(*Y)], ids=["two", "vectors"])
def test_an_unclear_choice_is_asked_about(other):
    scipy.io.savemat("in.mat", {"EEG": other, "positions": POSITIONS})
    with pytest.raises(ValueError, match=r"not clear .* EEG.* Choose with --variable"):
        read("in.mat")


def test_objects_in_an_npz_are_passed_over_unless_they_may_be_the_recording():
    np.savez("in.npz", y=Y, label=None, meta={"rate": 250})
    np.testing.assert_array_equal(read("in.npz").y, Y)
    np.savez("in.npz", recording={"y": Y}, positions=POSITIONS, y=Y[:3, :10])
    with pytest.raises(ValueError, match=r"recording \(objects, not read\)"):
        read("in.npz")
    with pytest.raises(ValueError, match="cannot be joined"):
        read("in.npz", "--variable", "*", "--axes", "1,2")


@pytest.mark.parametrize(
    ("name", "kind", "output"),
    [
        ("in.wav", "WAV", "source1.wav"),
        ("in.rf64", "RF64", "source1.rf64"),
        ("in.aif", "AIFF", "source1.aif"),
        ("in.W64", "W64", "source1.W64"),
        ("in", "AU", "source1"),
        ("in.mp3", "MP3", "source1.wav"),
        ("in.ogg", "OGG", "source1.wav"),
    ],
)
def test_sound_is_read_written_losslessly_and_noted_if_cut(name, kind, output):
    soundfile.write(name, SOUND, 16_000, format=kind)
    recording = read(name)
    assert np.std(recording.y - SOUND.T) < 0.02 and len(recording.notes) == 1
    assert written(recording, SOUND.T) == output
    np.testing.assert_allclose(soundfile.read(output)[0], SOUND[:, 0], atol=2**-15)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 4 // 5])
    assert "truncated" in read(name).notes[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["in.wav", "in.flac"])
def test_a_full_disk_is_an_ordinary_error(name):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    soundfile.write(name, SOUND, 16_000)
    with pytest.raises(OSError, match=r"No space left on device: 'out\.wav'"), atomic(Path("out.wav")):
        next(iter(read(name).writers(SOUND.T).values()))(Full())
    assert [path.name for path in Path().iterdir()] == [name]
    with pytest.raises(OSError, match=re.escape("'absent/out.wav'")), atomic(Path("absent/out.wav")):
        pass


@pytest.mark.parametrize("content", [RNG.bytes(5000), bytes(5000), Y.astype("f4").tobytes()], ids=len)
def test_an_unknown_binary_file_is_named_as_such(content):
    Path("in.dat").write_bytes(content)
    with pytest.raises(ValueError, match="binary file of unknown kind"):
        read("in.dat")


def edf(path):
    """Ten records of a second, with a microvolt for each count. BDF has three bytes for a sample."""
    bdf = path.suffix == ".bdf"
    fields = [("", 7), ("X", 80), ("X", 80), ("01.01.20", 8), ("00.00.00", 8), (5 * 256, 8)]
    fields += [("24BIT" * bdf, 44), (10, 8), (1, 8), (4, 4), *((name, 16) for name in NAMES)]
    for field in [("", 80), ("uV", 8), *[(-32768, 8), (32767, 8)] * 2, ("", 80), (100, 8), ("", 32)]:
        fields += [field] * 4
    header = "".join(str(value).ljust(width) for value, width in fields).encode()
    samples = COUNTS.reshape(4, 10, 100).swapaxes(0, 1).astype("<i4", order="C")
    body = samples.view("u1").reshape(-1, 4)[:, : 2 + bdf].tobytes()
    path.write_bytes((b"\xffBIOSEMI" + header[7:] if bdf else b"0" + header) + body)


def brainvision(path):
    COUNTS.T.astype("<i2").tofile("in.eeg")
    common = "[Common Infos]\nCodepage=UTF-8\nDataFile=in.eeg\n"
    Path("in.vmrk").write_text(
        f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}[Marker Infos]\n"
    )
    path.write_text(
        f"Brain Vision Data Exchange Header File Version 1.0\n{common}MarkerFile=in.vmrk\nDataFormat=BINARY\n"
        "DataOrientation=MULTIPLEXED\nNumberOfChannels=4\nSamplingInterval=10000\n"
        "[Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]\n"
        + "".join(f"Ch{j + 1}={name},,1,uV\n" for j, name in enumerate(NAMES))
    )


def eeglab(path):
    places = np.array([(name,) for name in NAMES], [("labels", object)])
    fields = {
        "data": COUNTS * 1.0,
        "nbchan": 4,
        "pnts": 1000,
        "trials": 1,
        "srate": 100.0,
        "chanlocs": places,
    }
    scipy.io.savemat(path, {"EEG": fields | {"event": [], "xmin": 0.0, "xmax": 9.99}})


def fif(path):
    mne.io.RawArray(COUNTS * 1e-6, mne.create_info(NAMES, 100, "eeg")).save(path, verbose="error")


@pytest.mark.parametrize(
    ("suffix", "write"),
    [("edf", edf), ("bdf", edf), ("vhdr", brainvision), ("set", eeglab), ("fif", fif), ("fif.gz", fif)],
)
def test_eeg_formats(suffix, write):
    write(path := Path(f"in.{suffix}"))
    recording = read(path)
    np.testing.assert_allclose(recording.y, COUNTS * 1e-6, atol=1e-8)
    assert recording.names == NAMES and recording.mask is None
    np.testing.assert_allclose(mne.io.read_raw(written(recording, Y[:2])).get_data(), Y[:2], rtol=1e-6)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="MNE cannot read it"):
        read(path)


@pytest.mark.parametrize("date", [None, 1e9])
def test_marks_in_an_eeg_file_are_honoured_and_kept(date):
    info = mne.create_info([*NAMES, "eye", "trigger"], 100, ["eeg"] * 4 + ["eog", "stim"])
    raw = mne.io.RawArray(np.vstack([Y, Y[:2]]), info, first_samp=300).set_meas_date(date)
    raw.set_annotations(mne.Annotations([2, 5], [1, 1], ["BAD_move", "tone"])).info["bads"] = ["Cz"]
    raw.save("in_raw.fif")
    recording = read("in_raw.fif")
    assert recording.notes[-1] == "left out: Cz (marked bad), eye (eog), trigger (stim)"
    np.testing.assert_array_equal(np.flatnonzero(~recording.mask), np.arange(200, 300))
    kept = mne.io.read_raw(written(recording, Y)).get_data(reject_by_annotation="omit")
    np.testing.assert_allclose(kept, np.delete(Y, np.s_[200:300], 1), rtol=1e-6)
    assert read("in_raw.fif", "--columns", "eye,Cz").names == ["eye", "Cz"]


def test_eeg_gets_as_many_sources_as_its_rank():
    raw = mne.io.RawArray(Y, mne.create_info(NAMES, 100, "eeg"))
    raw.save("a_raw.fif")
    raw.set_eeg_reference().save("b_raw.fif")
    assert (read("a_raw.fif").n_sources, read("b_raw.fif").n_sources) == (4, 3)


def test_epochs_are_joined_and_written_as_epochs():
    epochs = np.stack(np.hsplit(Y, 5))
    mne.EpochsArray(epochs, mne.create_info(NAMES, 100, "eeg"), tmin=-0.5).save("in-epo.fif")
    recording = read("in-epo.fif")
    np.testing.assert_allclose(recording.y, Y, rtol=1e-6)
    sources = mne.read_epochs(written(recording, Y[:2]))
    np.testing.assert_allclose(sources.get_data(), epochs[:, :2], rtol=1e-6)
    assert sources.tmin == -0.5


def test_a_real_eeglab_file(data):
    truth = np.fromfile(data / "eeg/eeglab_data.fdt", "<f4").reshape(-1, 32).T
    np.testing.assert_allclose(read(data / "eeg/eeglab_data.set").y, 1e-6 * truth, rtol=1e-6)
