import os
from pathlib import Path

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Compilation is most of a run, so its workers and subprocesses share what they compile."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def data():
    """The folder of real recordings, which the project cannot ship."""
    if not os.environ.get("JAXICA_DATA"):
        pytest.skip("set JAXICA_DATA to the folder of real recordings")
    return Path(os.environ["JAXICA_DATA"])
