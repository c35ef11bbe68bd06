import os
from pathlib import Path

import jax
import pytest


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
