import gc
import logging
import os
from pathlib import Path

import jax
import pytest

gc.set_threshold(500_000)  # tracing makes many objects and little garbage

# Compilation is most of a run. Subprocesses keep the default flags.
ONE_MODULE = "--xla_cpu_parallel_codegen_split_count=1 "
FLAGS = ONE_MODULE + "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
jax.config.update("jax_disable_most_optimizations", True)
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("XLA_FLAGS", ONE_MODULE + os.environ.get("XLA_FLAGS", ""))
    jax.devices()
    jax.numpy.zeros(1) + 1  # the flags are read at the first compilation


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Compilation is most of a run, so its workers and subprocesses share what they compile."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    settings = {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0.2,
        "jax_traceback_in_locations_limit": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each kernel takes memory maps, and Linux gives a process 65530 by default."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def lanes_log():
    """No test may fall back from lanes, unless it takes the message out of this list."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("jaxica").addHandler(handler)
    yield messages
    logging.getLogger("jaxica").removeHandler(handler)
    assert not messages


@pytest.fixture
def quick_compiler(monkeypatch):
    """For a subprocess."""
    monkeypatch.setenv("XLA_FLAGS", FLAGS)


@pytest.fixture
def optimized():
    """For a test that runs for longer than it compiles."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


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
