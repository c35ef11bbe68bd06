"""The alternatives, each as a function of one mixture. They are imported only when a case needs them."""

import importlib
import sys

import numpy as np


def fastica(y, n_sources):
    from sklearn.decomposition import FastICA

    return FastICA(n_sources, random_state=0).fit(y.T).mixing_


def picard(y, n_sources):
    """Extended, and without the constraint of orthogonality."""
    whitener, unmixing, _ = importlib.import_module("picard").picard(
        y, n_components=n_sources, ortho=False, extended=True, random_state=0
    )
    return np.linalg.pinv(unmixing @ whitener)


def rjd(matrices):
    from pyriemann.geometry.ajd import rjd

    return rjd(matrices)[0]


def sobi(y, n_lags=50):
    """Whitening, then an orthogonal joint diagonalization of the lagged covariances."""
    y = y - y.mean(1, keepdims=True, dtype=float)
    root = np.linalg.cholesky(np.cov(y))
    z = np.linalg.solve(root, y)
    lagged = np.array([z[:, lag:] @ z[:, :-lag].T / z.shape[1] for lag in range(1, n_lags + 1)])
    return root @ rjd((lagged + lagged.mT) / 2)


def spm(folder):
    """The Subspace Power Method, for positive kurtoses, from the folder that holds its `SPM.py`."""
    sys.path.insert(0, str(folder))
    method = importlib.import_module("SPM").subspace_power_method
    return lambda c, n_sources: method(np.asarray(c, float), r=n_sources)[0]


def torch_algorithm_1(y, n_sources):
    """Algorithm 1 on a real batch `(B, J, T)` of PyTorch's, on whatever device it is."""
    import torch

    size, n, t = y.shape
    y = y - y.mean(-1, keepdim=True)
    pairs, c = (y[:, :, None] * y[:, None]).reshape(size, n * n, t), y @ y.mT / t
    pairings = sum(
        torch.einsum(f"b{p},b{q}->bijkl", c, c) for p, q in [("ij", "kl"), ("ik", "jl"), ("il", "jk")]
    )
    values, vectors = torch.linalg.eigh(pairs @ pairs.mT / t - pairings.reshape(size, n * n, n * n))
    values, top = values.abs().topk(n_sources)
    h = (vectors.take_along_dim(top[:, None], 2) * values.sqrt()[:, None]).mT.reshape(size, -1, n, n)
    s, u = torch.triu_indices(n_sources, n_sources, device=y.device)
    weight, both = torch.where(s == u, 1, 2**0.5), torch.einsum("bpij,bpkl->bpijkl", h[:, s], h[:, u])
    both = both + both.permute(0, 1, 4, 5, 2, 3)
    system = (both - both.transpose(3, 4)).flatten(2) * weight[:, None]
    null = torch.linalg.eigh(system @ system.mT)[1][..., :n_sources].mT / weight
    w = y.new_zeros(size, n_sources, n_sources, n_sources)
    w[:, :, s, u] = w[:, :, u, s] = null
    q = torch.eye(n_sources, device=y.device).repeat(size, 1, 1)
    for i, j in 5 * torch.triu_indices(n_sources, n_sources, 1).T.tolist():
        gap, coupling = w[..., i, i] - w[..., j, j], 2 * w[..., i, j]
        angle = torch.atan2(2 * (gap * coupling).sum(1), (gap**2 - coupling**2).sum(1)) / 4
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).reshape(size, 2, 2)
        w[..., [i, j]] = w[..., [i, j]] @ turn[:, None]
        w[:, :, [i, j]] = turn.mT[:, None] @ w[:, :, [i, j]]
        q[..., [i, j]] = q[..., [i, j]] @ turn
    values, vectors = torch.linalg.eigh(torch.einsum("bsr,bsij->brij", q, h))
    return vectors.take_along_dim(values.abs().argmax(-1)[..., None, None], -1)[..., 0].mT
