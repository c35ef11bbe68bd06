"""`Cum(y, s*, s*, s)` for each source s, block by block. It costs `J R T`, and nothing of size J^4.

Here a column is in the coordinates of P probes: the sources, of unit variance, and then what they leave of
each sensor, if there are fewer of them than sensors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Inexact

from jaxica._src.execution.samples import cached_length, every, sum_over_blocks
from jaxica._src.numerics.linalg import (
    inner,
    nonzero,
    norm,
    squared,
    transformed,
)
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import centred, count_of
from jaxica._src.statistics.hermitian import outer, unpack
from jaxica._src.statistics.outliers import Screened
from jaxica._src.types import Basis, Columns, Mask, PerSource, Quartic, Samples, Square
from jaxica._src.uncertainty.blocks import centred_sums, drifting, turns


class Cross(NamedTuple):
    """The statistics of the probes with the sources."""

    to_sensors: Inexact[Array, "J P"]
    cumulants: Inexact[Array, "P R"]
    shares: Float[Array, " K"]
    covariance_moves: Inexact[Array, "K P R"]
    cumulant_moves: Inexact[Array, "K P R"]
    slow: Bool[Array, " R"]
    """The sources that are `drifting`."""
    powers: Float[Array, " P"]

    @property
    def kurtoses(self) -> PerSource:
        return self.cumulants.diagonal().real

    def deviations(self) -> Float[Array, " J"]:
        """Of the sensors."""
        return jnp.sqrt(squared(self.to_sensors) @ self.powers)

    def turns(self, moves: Inexact[Array, "K P R"]) -> Float[Array, "K R"]:
        own = jnp.eye(len(self.powers), len(self.slow), dtype=moves.dtype)
        return turns(moves, own, self.to_sensors, self.deviations())


def _to_sensors(mixing: Columns) -> Array:
    return mixing if mixing.shape[1] == len(mixing) else jnp.hstack([mixing, jnp.diag(norm(mixing, 1))])


def _rest(y: Array, s: Array, mixing: Columns) -> Array:
    return (y - transformed(mixing, s)) / nonzero(norm(mixing, 1))[:, None]


def cross_of_samples(kept: Screened, statistics: Statistics, columns: Columns, unmixing: Basis) -> Cross:
    """For the sources `unmixing @ z`, where `z = columns @ s` are the whitened samples."""
    assert statistics.pseudo is not None
    mixing, frame = statistics.to_sensors() @ columns, statistics.frame
    pseudo = (unmixing @ statistics.pseudo * unmixing).sum(1, keepdims=True)

    def probes(parameters: tuple[Array, ...], y: Samples, used: Mask) -> Array:
        origin, unmixing, mixing, scale, _ = parameters
        y = centred(y, origin, used)
        s = transformed(unmixing, y)
        return s if len(s) == len(y) else jnp.concatenate([s, _rest(y * (1 / scale), s, mixing)])

    def sums(parameters: tuple[Array, ...], probes: Array, used: Mask) -> tuple[Array, ...]:
        s, pseudo = probes[: len(unmixing)], parameters[-1]
        cubes = s * (squared(s) - 2) - pseudo * s.conj()
        return inner(probes, s), inner(probes, cubes), s.sum(1), count_of(s, used), squared(probes).sum(1)

    parameters = frame.origin, unmixing @ frame.forward, mixing, statistics.scale(), pseudo
    used = every(kept.y, kept.mask) & statistics.finite
    totals = sum_over_blocks(probes, sums, parameters, kept.y, used, cached_length(len(kept.y)))
    second, fourth, means, shares, powers = (x / nonzero(statistics.n_samples) for x in totals)
    moves = lax.stop_gradient([centred_sums(x, shares) for x in (second, fourth)])
    own = jnp.eye(second.shape[1], len(unmixing), dtype=shares.dtype) * (
        2 + squared(pseudo.T)
    )  # the variance moves too
    moves[1] -= own * moves[0]
    return Cross(
        _to_sensors(mixing), fourth.sum(0), shares, moves[0], moves[1], drifting(means, shares), powers.sum(0)
    )


def cross_of_statistics(whole: Statistics, mixing: Columns, unmixing: Array) -> Cross:
    """From the whitened statistics of all the sensors, in whose scale the two matrices are."""
    blocks, w = whole.blocks, unmixing @ whole.to_sensors()
    assert blocks is not None
    covariances, cumulants = blocks.moves()
    probes = w if len(w) == len(mixing) else jnp.concatenate([w, _rest(whole.to_sensors(), w, mixing)])

    def contracted(cumulant: Quartic, axes: Square) -> Array:
        v = (w @ axes).conj().T
        return probes @ axes @ (unpack(cumulant @ outer(v), whole.complex) * v).sum(1)

    return Cross(
        _to_sensors(mixing),
        contracted(whole.cumulant(), jnp.eye(len(mixing), dtype=w.dtype)),
        blocks.shares,
        probes @ blocks.axes @ covariances @ (w @ blocks.axes).conj().T,
        jax.vmap(contracted, (0, None))(cumulants, blocks.axes),
        jnp.zeros(len(w), bool),
        squared(probes).sum(1),
    )
