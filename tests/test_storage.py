import jax
import numpy as np
import pytest

import jaxica
from jaxica._src.storage import atomic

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
        assert (stored["format_version"], stored["file"]) == (1, "a.csv")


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
    [({"format_version": 2}, "version 2.*upgrade"), ({"y": Y}, "not a whole"), (None, "not a whole")],
)
def test_other_files_are_refused(tmp_path, arrays, message):
    path = tmp_path / "other.npz"
    path.write_text("text") if arrays is None else np.savez(path, **arrays)
    with pytest.raises(ValueError, match=message):
        jaxica.load(path)
