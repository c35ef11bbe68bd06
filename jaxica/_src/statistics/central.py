"""Central moments of one recording, and the cumulant that they give."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxica._src.batching.samples import sum_over_samples
from jaxica._src.linalg import nonzero
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.frame import Frame, count_of, in_frame, mean_of, second_moments, survey
from jaxica._src.statistics.products import fourth_matrix, fourth_sums, second_matrix


class Central(NamedTuple):
    covariance: Array
    pseudo: Array
    """The mean of `z z^T`."""
    fourth: Array
    """The mean of `outer(z) outer(z)^T`."""

    def mapped(self, m: Array) -> "Central":
        """The moments of `m @ z`."""
        return Central(
            m @ self.covariance @ m.conj().T, m @ self.pseudo @ m.T, hermitian.transform(self.fourth, m)
        )

    def spread(self) -> Array:
        """The covariance of `outer(z)`."""
        mean = hermitian.pack(self.covariance)
        return self.fourth - mean[:, None] * mean

    def cumulant(self) -> Array:
        """The spread less the two other pairings, `X -> C X C` and `X -> P X^T P^H`."""
        if not jnp.iscomplexobj(self.covariance):
            return self.spread() - 2 * hermitian.lift(self.covariance)
        n = len(self.covariance)
        transposing = hermitian.lift(self.pseudo).reshape(n * n, n, n).mT.reshape(n * n, n * n)
        return self.spread() - hermitian.lift(self.covariance) - transposing


class Measured(NamedTuple):
    frame: Frame
    central: Central
    """In that frame."""
    n_samples: Array
    finite: Array


def _sums(parameters: tuple[Frame, Array], y: Array, used: Array | None) -> Central:
    z = in_frame(*parameters, y, used)
    sums = fourth_sums(z)
    return Central(*(second_moments(z) if jnp.iscomplexobj(z) else (second_matrix(sums, len(z)),) * 2), sums)


def _central(frame: Frame, finite: Array, y: Array, mask: Array | None, count: Array) -> Central:
    n, complex = len(frame.forward), jnp.iscomplexobj(y)
    totals = sum_over_samples(_sums, (frame, finite), y, mask, hermitian.dimension(n, complex))
    covariance, pseudo, fourth = (x / nonzero(count).astype(x.dtype) for x in totals)
    return Central(covariance, pseudo, fourth_matrix(fourth, n, complex))


def measure(n_axes: int, y: Array, mask: Array | None) -> Measured:
    frame, count, finite = survey(y, mask, n_axes)
    return Measured(frame, _central(frame, finite, y, mask, count), count, finite)


def sample_cumulant(y: Array, mask: Array | None) -> Array:
    """In the sensors' own axes, where NaN among the samples gives NaN."""
    count = count_of(y, mask)
    mean = mean_of(y, mask, count)
    identity = jnp.eye(len(y), dtype=mean.dtype)
    central = _central(Frame(mean, identity, identity, 0 * count), jnp.array(True), y, mask, count)
    return hermitian.to_tensor(central.cumulant(), jnp.iscomplexobj(y))
