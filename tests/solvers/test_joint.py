import jax
import numpy as np
import optax
import pytest
import scipy.linalg

import jaxica
from tests import problems, reference


def diagonalizable(rng, n, complex=False, count=5):
    q = np.linalg.qr(problems.gaussian(rng, (n, n), complex))[0]
    return q, q * rng.normal(size=(count, 1, n)) @ q.conj().T


@pytest.mark.parametrize(
    ("solver", "n", "complex"),
    [
        ("jacobi", 7, False),
        ("jacobi", 4, True),
        ("optax", 7, False),
        ("optax", 4, True),
        (optax.adam(0.05), 4, False),
    ],
)
def test_every_solver_finds_the_basis(solver, n, complex):
    q, matrices = diagonalizable(np.random.default_rng(0), n, complex)
    result = jaxica.joint_diagonalize(matrices, solver=solver)
    assert result.ok
    assert problems.degrees(q, result.basis).max() < 0.005
    np.testing.assert_allclose(np.conj(result.basis).T @ np.asarray(result.basis), np.eye(n), atol=1e-5)


def test_noisy_degenerate_and_broken_sets_in_one_batch():
    rng = np.random.default_rng(1)
    noise = 0.1 * rng.normal(size=(5, 6, 6))
    noisy = diagonalizable(rng, 6)[1] + noise + noise.mT
    sets = np.stack(
        [noisy, 1e-20 * noisy, 0 * noisy, np.broadcast_to(np.eye(6), noisy.shape), np.nan * noisy]
    )
    with pytest.warns(jaxica.IdentificationWarning, match="1 of 5 .* NOT_FINITE"):
        result = jaxica.joint_diagonalize(sets)
    assert result.status[0] == result.status[1]
    assert result.status[2:].tolist() == [jaxica.Status.NOT_DETERMINED] * 2 + [jaxica.Status.NOT_FINITE]
    assert np.isfinite(result.basis).all()
    assert problems.degrees(reference.jacobi(noisy, tolerance=1e-9), result.basis[:2]).max() < 0.01


@problems.quiet
def test_a_basis_that_the_set_leaves_free_is_not_ok():
    rng = np.random.default_rng(3)
    q, profiles = np.linalg.qr(rng.normal(size=(40, 1, 6, 6)))[0], rng.normal(size=(40, 5, 1, 6))
    alike = profiles[..., [0, 0, 2, 3, 4, 5]]
    noise = rng.normal(size=(40, 5, 6, 6))
    sets = np.stack(
        [q * profiles @ q.mT + 0.01 * noise, q * alike @ q.mT + 0.01 * noise, q * alike @ q.mT, noise]
    )
    passed = jaxica.joint_diagonalize(sets).ok.mean(1)
    assert passed[0] == 1
    assert passed[1:].max() <= 0.05


@pytest.mark.parametrize("solver", ["jacobi", "optax"])
def test_a_signature_gives_a_j_orthogonal_basis(x64, solver):
    rng = np.random.default_rng(2)
    signs, x = np.array([1.0, -1, 1, -1, 1]), 0.3 * rng.normal(size=(5, 5))
    q = scipy.linalg.expm((x - x.T) * signs)
    matrices = np.linalg.inv(q).T * rng.normal(size=(6, 1, 5)) @ np.linalg.inv(q)
    result = jaxica.joint_diagonalize(matrices, solver=solver, signature=signs)
    assert result.ok
    assert problems.degrees(q, result.basis).max() < 1e-4
    np.testing.assert_allclose(result.basis.T * signs @ result.basis, np.diag(signs), atol=1e-9)


@pytest.mark.parametrize("complex", [False, True])
def test_off_diagonalization_empties_the_diagonals(x64, complex):
    rng = np.random.default_rng(3)
    q = np.linalg.qr(problems.gaussian(rng, (6, 1, 5, 5), complex))[0]
    hollow = np.triu(problems.gaussian(rng, (6, 8, 5, 5), complex), 1)
    result = jaxica.joint_off_diagonalize(q @ (hollow + hollow.conj().mT) @ q.conj().mT)
    assert result.ok.all()
    assert problems.degrees(q[:, 0], result.basis).max() < 1e-6


def test_the_program_does_not_grow_with_the_number_of_pairs():
    def lines(n):
        matrices = jax.ShapeDtypeStruct((3, n, n), np.float32)
        return (
            jax.jit(lambda m: jaxica.joint_diagonalize(m, solver="jacobi"))
            .lower(matrices)
            .as_text()
            .count("\n")
        )

    assert lines(40) < 1.1 * lines(4)
