"""Mixtures with a known answer, made with NumPy alone."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

quiet = pytest.mark.filterwarnings("ignore::jaxica.IdentificationWarning")
AS_PRINTED = {"method": "phi", "refine": None, "whiten": False}


def gaussian(rng, shape, complex=False):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape) if complex else rng.normal(size=shape)


def columns(rng, *shape, complex=False):
    a = gaussian(rng, shape, complex)
    return a / np.linalg.norm(a, axis=-2, keepdims=True)


def spread_columns(rng, n_sensors, n_sources, complex=False):
    """The least coherent of many draws: a mixture that few samples determine."""
    a = columns(rng, 2000, n_sensors, n_sources, complex=complex)
    return a[np.abs(a.conj().mT @ a - np.eye(n_sources)).max((1, 2)).argmin()]


def sparse(rng, shape, complex=False):
    return gaussian(rng, shape, complex) * (rng.random(shape) < 0.2) * 5**0.5


def observed(rng, a, n_samples=5000, noise=0.05):
    complex = np.iscomplexobj(a)
    y = a @ sparse(rng, (*a.shape[:-2], a.shape[-1], n_samples), complex)
    return y + noise * gaussian(rng, y.shape, complex)


def exact(a, kurtoses):
    pairs = a[..., :, None, :] * a[..., None, :, :].conj()
    return np.einsum(
        "...ijr,...klr->...ijkl", pairs * kurtoses[..., None, None, :], pairs.conj(), optimize=True
    )


def kurtoses(rng, batch, n_sources):
    """All positive, all negative and mixed, in turn along the batch."""
    signs = np.array([np.ones(n_sources), -np.ones(n_sources), (-1.0) ** np.arange(n_sources)])
    return rng.uniform(0.5, 2, (batch, n_sources)) * signs[np.arange(batch) % 3]


def degrees(truth, estimate):
    """The angle from each true column to its match."""
    truth, estimate = np.broadcast_arrays(np.asarray(truth, complex), np.asarray(estimate, complex))
    if truth.ndim > 2:
        return np.array([degrees(*pair) for pair in zip(truth, estimate, strict=True)])
    a, b = (x / np.maximum(np.linalg.norm(x, axis=0), 1e-300) for x in (truth, estimate))
    b = b[:, linear_sum_assignment(-np.abs(a.conj().T @ b))[1]]
    along = (b.conj() * a).sum(0)
    return np.degrees(np.arctan2(np.linalg.norm(a - b * along, axis=0), np.abs(along)))
