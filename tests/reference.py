"""The paper in plain NumPy, one mixture at a time: the tests' independent truth and the benchmarks' baseline.

Products go through BLAS and null spaces through LAPACK's SVD, in the input's own precision.
"""

import itertools

import numpy as np


def cumulant(y):
    n, t = y.shape
    y = y - y.mean(axis=1, keepdims=True)
    pairs = (y[:, None] * y.conj()).reshape(n * n, t)
    c, p = y @ y.conj().T / t, y @ y.T / t
    return (
        (pairs @ pairs.conj().T / t).reshape(n, n, n, n)
        - np.einsum("ij,kl->ijkl", c, c.conj())
        - np.einsum("ik,jl->ijkl", c, c.conj())
        - np.einsum("il,jk->ijkl", p, p.conj())
    )


def psi(x, y):
    return np.einsum("...ij,...kl->...ijkl", x, y.conj()) - np.einsum("...ik,...jl->...ijkl", x, y.conj())


def phi(x, y):
    return psi(x, y) + psi(y, x)


def gamma(x, y):
    tx, ty = (np.trace(m, axis1=-2, axis2=-1)[..., None, None] for m in (x, y))
    return x @ y + y @ x - tx * y - ty * x


def eigenmatrices(c, n_sources):
    n = len(c)
    values, vectors = np.linalg.eigh(c.reshape(n * n, n * n))
    top = np.argsort(-np.abs(values))[:n_sources]
    e = vectors[:, top].T.reshape(-1, n, n)
    if np.iscomplexobj(e):  # Theorem 1: a phase makes each one Hermitian
        e = e * np.exp(-0.5j * np.angle(np.einsum("sij,sji->s", e, e)))[:, None, None].astype(e.dtype)
    return e * np.sqrt(np.abs(values[top]))[:, None, None]


def jacobi(matrices, *, off=False, tolerance=1e-4, sweeps=200):
    """Cyclic Jacobi rotations that put the most (or, with `off`, the least) energy on the diagonals."""
    m = matrices.copy()
    q = np.eye(m.shape[-1], dtype=m.dtype)
    for _ in range(sweeps):
        largest = 0.0
        for i, j in itertools.combinations(range(len(q)), 2):
            g = np.array([m[:, i, i] - m[:, j, j], m[:, i, j] + m[:, j, i]])
            g = g @ g.T * (-1 if off else 1)
            angle = np.arctan2(2 * g[0, 1], g[0, 0] - g[1, 1]) / 4
            largest = max(largest, abs(angle))
            if abs(angle) > tolerance:
                cos, sin = np.cos(angle), np.sin(angle)
                rotation, pair = np.array([[cos, -sin], [sin, cos]]), [i, j]
                m[:, :, pair] = m[:, :, pair] @ rotation
                m[:, pair] = rotation.T @ m[:, pair]
                q[:, pair] = q[:, pair] @ rotation
        if largest <= tolerance:
            break
    return q


def columns(h, q):
    values, vectors = np.linalg.eigh(np.tensordot(q.T, h, 1))
    return vectors[np.arange(len(values)), :, np.abs(values).argmax(axis=1)].T


def algorithm_1(c, n_sources):
    h = eigenmatrices(c, n_sources)
    s, t = np.triu_indices(n_sources)
    weight = np.where(s == t, 1, 2**0.5).astype(h.real.dtype)
    system = phi(h[s], h[t]).reshape(len(s), -1) * weight[:, None]
    if np.iscomplexobj(system):
        system = np.hstack([system.real, system.imag])
    null = np.linalg.svd(system.T, full_matrices=False)[2][-n_sources:] / weight
    w = np.zeros((n_sources,) * 3, null.dtype)
    w[:, s, t] = w[:, t, s] = null
    return columns(h, jacobi(w))


def algorithm_3(c, n_sources):
    h = eigenmatrices(c, n_sources)
    b = gamma(h[:, None], h[None]).transpose(2, 3, 0, 1)
    if np.iscomplexobj(b):
        b = (b.real + b.imag).reshape(-1, n_sources, n_sources)
    else:
        i, j = np.triu_indices(len(c))
        b = b[i, j] * np.where(i == j, 1, 2**0.5).astype(b.dtype)[:, None, None]
    return columns(h, jacobi(b, off=True))


def identify(y, n_sources):
    return algorithm_1(cumulant(y), n_sources)
