"""Sharding, several processes, and the program that a GPU would run."""

import os
import re
import socket
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

import jaxica
from jaxica._src.execution import dispatch, loops, pieces, platforms, schedule, tiles
from jaxica._src.numerics.precision import own_settings
from tests import problems, reference
from tests.conftest import FLAGS

SETUP = """
import re, sys, jax, numpy as np, jaxica
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from tests import problems, reference
rng = np.random.default_rng(0)
a = problems.spread_columns(rng, 3, 4)
y = problems.observed(rng, np.tile(a, (4, 1, 1)), 40_000).astype(np.float32)
"""

SHARDED = """
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((4,), ("d",), axis_types=(kind,))
    batch = jax.device_put(y, NamedSharding(mesh, P("d")))
    compiled = jax.jit(lambda y: jaxica.identify(y, 4)).lower(batch).compile()
    assert not re.search("all-gather|all-to-all|all-reduce", compiled.as_text())
    mixture = compiled(batch)
    assert mixture.mixing.sharding.shard_shape((4, 3, 4)) == (1, 3, 4)
    assert problems.degrees(a, mixture.mixing).max() < 3
    assert jaxica.separate(batch, mixture).sharding.shard_shape((4, 4, 40_000)) == (1, 4, 40_000)

    assert "all-gather" not in jax.jit(jax.vmap(jaxica.cumulant)).lower(batch).compile().as_text()

    def loss(y):
        return (jaxica.identify(y, 4).mixing ** 3).sum()

    if kind == AxisType.Auto:  # inside the caller's own shard_map
        local = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=P("d"), out_specs=P("d"))
        expected = jax.jit(jax.grad(loss))(y)
        np.testing.assert_allclose(jax.jit(local)(batch), expected, atol=1e-3 * np.abs(expected).max())

    bases = np.linalg.qr(rng.normal(size=(280, 1, 3, 3)))[0]  # enough for lanes on each device
    sets = jax.device_put(bases * rng.normal(size=(280, 4, 1, 3)) @ bases.mT, NamedSharding(mesh, P("d")))
    found = jaxica.joint_diagonalize(sets, solver="jacobi").basis
    assert found.sharding.shard_shape(found.shape) == (70, 3, 3)
    assert problems.degrees(bases[:, 0], found).max() < 0.01

    recording = jax.device_put(y[0], NamedSharding(mesh, P(None, "d")))
    compiled = jax.jit(jaxica.cumulant).lower(recording).compile()
    assert "40000]" not in compiled.as_text()
    np.testing.assert_allclose(compiled(recording), reference.cumulant(y[0].astype(float)), atol=1e-3)
"""

DISTRIBUTED = """
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
mesh = jax.make_mesh((2,), ("d",))
recording = jax.make_array_from_callback(y[0].shape, NamedSharding(mesh, P(None, "d")), lambda i: y[0][i])
mixture = jaxica.identify(recording, 4)
assert mixture.ok and problems.degrees(a, mixture.mixing).max() < 3
"""


def start(script, n_devices, *args):
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(n_devices),
        "XLA_FLAGS": FLAGS,
    }
    return subprocess.Popen(
        [sys.executable, "-c", SETUP + script, *args], env=environment, stderr=subprocess.PIPE, text=True
    )


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_sharded_samples_are_never_gathered():
    finish(start(SHARDED, 4))


@pytest.mark.slow
def test_two_processes_share_one_recording():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    finish(*(start(DISTRIBUTED, 1, address, str(rank)) for rank in range(2)))


def default(y):
    return jaxica.separate(y, jaxica.identify(y, 6))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        pytest.param(jax.grad(lambda y: default(y).sum()), np.float32, marks=pytest.mark.slow),
        (partial(jaxica.identify, n_sources=3), np.float32),
        pytest.param(
            partial(jaxica.identify, n_sources=6, **problems.AS_PRINTED), np.complex64, marks=pytest.mark.slow
        ),
    ],
)
def test_cuda_lowering_has_no_callback_no_tf32_and_no_loop_over_the_batch(function, dtype):
    def lowered(size):
        y = jax.ShapeDtypeStruct((size, 4, 5000), dtype)
        return jax.export.export(jax.jit(function), platforms=["cuda"])(y).mlir_module()

    text = lowered(2_000_000)
    targets = re.findall(r"custom_call @(\w+)", text)
    assert not [name for name in targets if "callback" in name or "lapack" in name]
    products = [line for line in text.splitlines() if "dot_general" in line and " = stablehlo" in line]
    assert re.search(r"%\d+:[1-9]\d = stablehlo.reduce", text)  # the accelerator's one pass over the samples
    assert all("HIGHEST" in line for line in products)
    assert lowered(4_000_000).count("stablehlo.") < 1.02 * text.count("stablehlo.")


@pytest.fixture
def accelerator(monkeypatch):
    """The CPU then runs what would be lowered for a GPU, and takes host batches as one would."""
    monkeypatch.setattr(
        tiles, "run", lambda *args, jaxpr, on_cpu: schedule.run(*args, jaxpr=jaxpr, on_cpu=False)
    )
    monkeypatch.setattr(platforms, "chosen", lambda _, jaxpr, other: own_settings(other))
    monkeypatch.setattr(dispatch, "n_workers", lambda: 1)
    monkeypatch.setattr(dispatch, "on_a_cpu", lambda: False)
    monkeypatch.setattr(pieces, "on_a_cpu", lambda: False)
    monkeypatch.setattr(dispatch, "_whole", jax.jit(partial(dispatch._mapped), static_argnums=(0, 1, 2, 3)))


@pytest.mark.parametrize("lanes", [True, False])
def test_the_accelerator_schedule_gives_the_same_answer(x64, accelerator, monkeypatch, lanes):
    """Padded tiles, and loops that narrow to their unfinished members."""
    monkeypatch.setattr(schedule, "_LANE_BYTES", schedule._LANE_BYTES * lanes)  # none, as for large mixtures
    monkeypatch.setattr(schedule, "tile_bytes", lambda: 150_000)
    monkeypatch.setattr(loops, "_FILLING", 8)
    monkeypatch.setattr(loops, "_WIDTH", 2)
    rng = np.random.default_rng(1)
    a = problems.columns(rng, 151, 3, 4)
    mixture = jaxica.decompose(problems.exact(a, problems.kurtoses(rng, 151, 4)), 4)
    assert problems.degrees(a, mixture.mixing).max() < 1e-3


@pytest.mark.parametrize("complex", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_accelerators_sums_match_numpy_and_its_pieces_move_each_member_once(
    x64, accelerator, monkeypatch, complex
):
    rng = np.random.default_rng(2)
    y, moved = problems.gaussian(rng, (101, 2, 2), complex) @ rng.random((101, 2, 301)) + 3, []
    y[::9, 0, 7] = 500
    program = dispatch._whole
    monkeypatch.setattr(pieces, "piece_bytes", lambda: y.nbytes * 2 // 5)
    monkeypatch.setattr(dispatch, "_whole", lambda *args: moved.append(len(args[-1][0])) or program(*args))
    moments = jaxica.Moments.of(y)
    assert moved == [34] * 3
    np.testing.assert_array_equal(moments.outliers, np.arange(101) % 9 == 0)
    monkeypatch.undo()
    expected = np.array([reference.cumulant(member) for member in y])
    np.testing.assert_allclose(moments.cumulant(), expected, rtol=1e-7, atol=1e-6)


def test_the_accelerators_infomax_finds_each_member_of_a_batch(accelerator, monkeypatch):
    monkeypatch.setattr(loops, "_WIDTH", 2)
    rng = np.random.default_rng(4)
    a = np.array([problems.spread_columns(rng, 3, 3) for _ in range(9)])
    mixture = jaxica.identify(a @ rng.laplace(size=(9, 3, 20_000)), 3, method="infomax")
    assert mixture.ok.all()
    assert problems.degrees(a, mixture.mixing).max() < 3


def test_the_accelerators_sums_have_the_gradient_of_differences(x64, accelerator):
    y, direction = np.random.default_rng(3).laplace(size=(2, 2, 40_001))
    gradient = jax.jit(jax.grad(lambda y: jaxica.cumulant(y).sum()))(y)
    ahead, behind = (reference.cumulant(y + t * direction).sum() for t in (1e-5, -1e-5))
    np.testing.assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-5, rtol=1e-6)
