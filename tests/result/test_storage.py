import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxica
from jaxica._src.result.files import atomic
from tests import problems

VERSION_1 = Path(__file__).parent / "version1"
Y = np.asarray(jaxica.simulate.mixture(jax.random.key(0), 2, 2, 1024).y)


@pytest.mark.parametrize("refine", [None, "likelihood"])
def test_a_saved_mixture_comes_back_whole(tmp_path, refine):
    mixture = jaxica.identify(Y, 2, refine=refine)
    jaxica.save(tmp_path / "result", mixture, notes={"file": "a.csv"})
    loaded = jaxica.load(tmp_path / "result")
    assert jax.tree.structure(loaded) == jax.tree.structure(mixture)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded, mixture)
    np.testing.assert_array_equal(jaxica.separate(Y, loaded), jaxica.separate(Y, mixture))
    with np.load(tmp_path / "result", allow_pickle=False) as stored:
        assert (stored["format_version"], stored["file"]) == (2, "a.csv")


@pytest.mark.parametrize(
    ("name", "counts"), [("cumulant", 4), ("likelihood", 4), ("counted", [4, 2, 0]), ("command", [3, 2])]
)
def test_files_of_format_version_1_open_whole(tmp_path, name, counts):
    mixture = jaxica.load(VERSION_1 / f"{name}.npz")
    assert mixture.n_sources.tolist() == counts
    leaves = {
        jax.tree_util.keystr(k, simple=True, separator="."): x for k, x in jax.tree.leaves_with_path(mixture)
    }
    with np.load(VERSION_1 / f"{name}.npz") as stored:
        assert stored["format_version"] == 1
        for field in {"mixing", "unmixing", "status"} | (set(stored) & set(leaves)):
            np.testing.assert_array_equal(leaves[field], stored[field], strict=field != "n_sources")
        if "probe" in stored:
            np.testing.assert_allclose(
                jaxica.separate(stored["probe"], mixture), stored["sources"], atol=1e-3
            )
    jaxica.save(tmp_path / "again.npz", mixture)
    jax.tree.map(np.testing.assert_array_equal, jaxica.load(tmp_path / "again.npz"), mixture)


def test_estimators_pickled_with_format_version_1_still_work():
    pytest.importorskip("sklearn")
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns of its own version
        estimators = pickle.loads((VERSION_1 / "estimators.pickle").read_bytes())
    for estimator, probe, sources in estimators:
        np.testing.assert_allclose(estimator.transform(probe), sources, atol=1e-4)
    streaming, a = estimators[0][0], np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1.0]]) + 0.2
    streaming.partial_fit((a @ problems.sparse(np.random.default_rng(0), (4, 5000)) / 5**0.5).T)
    assert streaming.moments_.count == 15_000
    assert problems.degrees(a, streaming.mixing_).max() < 3


def test_saving_replaces_only_on_request(tmp_path):
    mixture, path = jaxica.identify(Y, 2, refine=None), tmp_path / "result.npz"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        jaxica.save(path, mixture)
    with pytest.raises(ValueError, match="pickle"):
        jaxica.save(path, mixture, overwrite=True, notes={"thing": {}})
    with pytest.raises(ValueError, match="cannot be named mixing"):
        jaxica.save(path, mixture, overwrite=True, notes={"mixing": 1})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    jaxica.save(path, mixture, overwrite=True)
    assert jaxica.load(path).ok


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "half") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"format_version": 3}, "version 3.*upgrade"), ({"y": Y}, "not a whole"), (None, "not a whole")],
)
def test_other_files_are_refused(tmp_path, arrays, message):
    path = tmp_path / "other.npz"
    path.write_text("text") if arrays is None else np.savez(path, **arrays)
    with pytest.raises(ValueError, match=message):
        jaxica.load(path)


def test_a_damaged_file_is_refused_or_unharmed(tmp_path):
    path, mixture = tmp_path / "result.npz", jaxica.load(VERSION_1 / "likelihood.npz")
    jaxica.save(path, mixture)
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 37):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="not a whole"):
            jaxica.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            loaded = jaxica.load(path)
        except ValueError as error:
            refused += "not a whole" in str(error)
        else:  # a date, or another byte that nothing reads
            assert jax.tree.all(jax.tree.map(np.array_equal, loaded, mixture))
    assert refused > len(whole) / 37 / 2


@pytest.mark.parametrize(
    "changes",
    [
        {"mixing": np.ones(3)},
        {"unmixing": np.ones((3, 4))},
        {"mean": np.array(["a", "b", "c"])},
        {"status": 99},
        {"status": [0, 0]},
        {"method": 3},
        {"format_version": [2, 2]},
        {"format_version": 0},
        {"posterior.columns": None},
        {"posterior.model.means": np.ones((4, 1, 3))},
        {"posterior.model.circular": np.ones(4, bool)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_arrays_that_do_not_fit_together_are_refused(tmp_path, changes):
    path = tmp_path / "result.npz"
    jaxica.save(path, jaxica.load(VERSION_1 / "likelihood.npz"))
    with np.load(path) as stored:
        arrays = {**stored, **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match="not a whole"):
        jaxica.load(path)
