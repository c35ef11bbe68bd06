"""Large batches of small mixtures run with the members along the last axis, and must not differ for it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxica
from jaxica import Status
from jaxica._src.execution import dispatch, lanes, schedule
from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.memory import piece_bytes
from jaxica._src.execution.pieces import piece_size
from jaxica._src.execution.schedule import LANES_FROM
from jaxica._src.execution.tiles import tiled
from tests import problems
from tests.problems import degrees, quiet


def on_lanes(function, *args):
    assert len(args[0]) >= LANES_FROM
    return jax.jit(jax.vmap(lambda *member: tiled(function, *member)))(*args)


def medley(x, n):
    """Operations with a rule of their own and without, on operands that vary and that do not."""
    fixed = np.linspace(-1, 1, 90).reshape(3, 30)
    # Members need from 0 to 19 steps, and the inner loop's length differs between them too.
    _, grown = lax.while_loop(
        lambda s: s[0] < n,
        lambda s: (s[0] + 1, lax.fori_loop(0, n % 3, lambda _, v: 0.9 * v + x[0], s[1] + 1)),
        (0, jnp.zeros(30)),
    )
    # The second carry comes to vary only through the first.
    carry, stacked = lax.scan(
        lambda c, row: ((c[0] + row, c[0] * c[2], c[2] + 1), c[1].sum()), (*fixed[:2], 1), x, reverse=True
    )
    square = x @ fixed.T + 9 * np.eye(3)
    return (
        grown,
        carry,
        stacked,
        jnp.einsum("ik,il,jk->ilj", x, fixed, x),
        lax.cond(n > 9, jnp.sin, jnp.negative, x),
        x[n % 3, jnp.argsort(x[0])].at[n].add(1),
        x[:, np.array([4, 1, 4])].T.reshape(-1, order="F"),
        jnp.concatenate([jnp.stack([x[0], fixed[0]]), jnp.clip(x, -0.5, n)[::-1]]).argmax(1),
        jnp.linalg.solve(square, x[:, 0]),
        jnp.linalg.eigvalsh(square @ square.T),
        jnp.diagonal(square),
        jax.random.normal(jax.random.fold_in(jax.random.key(0), n), (2,)),
        fixed.sum(),
    )


def test_every_kind_of_operation_gives_what_it_does_on_one_member(x64):
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=(301, 3, 30)), rng.integers(20, size=301)
    expected = lax.map(lambda member: medley(*member), (x, n))
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, 1e-11, 1e-11), on_lanes(medley, x, n), expected
    )


@pytest.mark.parametrize(("n", "complex"), [(1, False), (5, True), (21, False), (19, True)])
def test_the_inverse_factor_is_numpys_and_nan_for_an_indefinite_matrix(x64, n, complex):
    a = problems.gaussian(np.random.default_rng(n), (70, n, 2 * n), complex)
    matrices = a @ a.conj().mT
    expected = np.linalg.inv(np.linalg.cholesky(matrices))
    matrices[0, -1, -1] = -1
    found = on_lanes(inverse_factor, matrices)
    assert np.isnan(found[0]).any()
    np.testing.assert_allclose(found[1:], expected[1:], atol=1e-10)


@quiet
def test_a_large_batch_agrees_with_its_members_alone_and_keeps_failures_apart():
    rng = np.random.default_rng(1)
    y = problems.observed(rng, problems.columns(rng, 300, 4, 6)).astype(np.float32)
    y[0, 1, 2], y[1, 3], y[-1] = np.nan, y[1, 0], rng.normal(size=y[0].shape)
    batch = jax.jit(lambda y: jaxica.identify(y, 6))(y)
    assert batch.status[np.array([0, 1, -1])].tolist() == [
        Status.NOT_FINITE,
        Status.TOO_LITTLE_RANK,
        Status.NOT_DETERMINED,
    ]
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(batch))
    alone = jax.tree.map(lambda *x: np.stack(x), *(jaxica.identify(member, 6) for member in y[2:]))
    batch = jax.tree.map(lambda x: np.asarray(x)[2:], batch)
    assert alone.ok.mean() > 0.6
    assert (batch.status == alone.status).mean() > 0.99
    assert degrees(alone.mixing, batch.mixing)[alone.ok].max() < 0.1
    np.testing.assert_allclose(batch.unmixing[alone.ok], alone.unmixing[alone.ok], atol=0.01)


def test_a_program_that_lanes_do_not_understand_runs_the_plain_way(x64, monkeypatch, lanes_log):
    monkeypatch.delitem(lanes._CONTROL_RULES, "scan")
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=(70, 3, 30)), rng.integers(20, size=70)
    found, expected = on_lanes(medley, x, n), lax.map(lambda member: medley(*member), (x, n))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, 1e-11, 1e-11), found, expected)
    assert "cannot follow scan" in lanes_log.pop()


def test_the_default_path_and_its_gradient_run_on_lanes(monkeypatch):
    programs = []
    monkeypatch.setattr(schedule, "on_lanes", lambda *args: programs.append(args) or lanes.on_lanes(*args))
    gradient = jax.jit(jax.grad(lambda y: jaxica.identify(y, 6).mixing.sum()))
    gradient.lower(jax.ShapeDtypeStruct((77, 4, 5000), np.float32))
    assert len(programs) >= 2  # and `lanes_log` sees to it that none fell back


@pytest.mark.parametrize("flag", ["jax_scan3", "jax_custom_jvp3"])
def test_what_jax_will_switch_on_changes_no_answer(lanes_log, flag):
    if flag not in jax.config.values:
        pytest.skip(f"this JAX has no {flag}")
    rng = np.random.default_rng(2)
    a = problems.columns(rng, 71, 2, 2)
    jax.config.update(flag, True)
    try:
        found = jax.jit(partial(jaxica.decompose, n_sources=2))(
            problems.exact(a, problems.kurtoses(rng, 71, 2))
        )
    finally:
        jax.config.update(flag, False)
    assert np.median(degrees(a, found.mixing)) < 0.01
    if flag == "jax_scan3":  # its loops may write to references, which lanes leave to the plain way
        lanes_log.clear()


@pytest.fixture
def cpu():
    with jax.default_device("cpu"):
        yield


@pytest.mark.parametrize("workers", [1, 2, 7, 64])
def test_pieces_fit_the_batch_and_the_memory_and_come_in_few_sizes(workers, cpu):
    for member_bytes in 1000, 80_000, piece_bytes() * 3:
        sizes = {total: piece_size(total, total * member_bytes, workers) for total in range(2, 5000)}
        assert all(1 <= size <= total for total, size in sizes.items())
        assert max(sizes.values()) <= max(piece_bytes() // member_bytes, 1)
        assert workers == 1 or len(set(sizes.values())) < 20


@quiet
def test_small_batches_of_any_size_share_their_compiled_code(monkeypatch, caplog, cpu):
    monkeypatch.setattr(dispatch, "n_workers", lambda: 2)
    rng = np.random.default_rng(5)
    y = problems.observed(rng, problems.columns(rng, 37, 3, 4))
    whole = jaxica.identify(y, 4)
    with jax.log_compiles():
        parts = [jaxica.identify(part, 4).mixing for part in np.split(y, [2, 7, 16])]
    assert not caplog.records
    np.testing.assert_array_equal(np.concatenate(parts), whole.mixing)
