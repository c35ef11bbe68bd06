"""The errors of a method that inverts the mixture, and so takes noise for signal.

`Cum(y, s*, s*, s)` points along the column of the source s, whatever Gaussian noise is added, and hardly
minds an error in s. Its gap to the column measures a bias that no block shows. It costs `J R T`, and nothing
of size J^4.

Here a column is in the coordinates of P probes: the sources, of unit variance, and then what they leave of
each sensor, if there are fewer of them than sensors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Inexact

from jaxica._src.execution.samples import N_BLOCKS, cached_length, sum_over_blocks
from jaxica._src.likelihood.infomax import Fitted, Pairs, White
from jaxica._src.likelihood.scores import N_FUNCTIONS, score
from jaxica._src.numerics.linalg import (
    inner,
    nonzero,
    norm,
    off_diagonal,
    squared,
    transformed,
)
from jaxica._src.statistics.central import Statistics
from jaxica._src.statistics.frame import centred, count_of
from jaxica._src.statistics.hermitian import outer, unpack
from jaxica._src.statistics.outliers import Screened
from jaxica._src.types import Basis, Columns, Mask, PerSource, Quartic, Samples, Square
from jaxica._src.uncertainty.blocks import SIGNIFICANT, Errors, centred_sums, chance, recurs, turns, variance

_ROUNDING = 1e-8  # a squared gap that float32 could make


class Cross(NamedTuple):
    """The statistics of the probes with the sources."""

    to_sensors: Inexact[Array, "J P"]
    cumulants: Inexact[Array, "P R"]
    shares: Float[Array, " K"]
    covariance_moves: Inexact[Array, "K P R"]
    cumulant_moves: Inexact[Array, "K P R"]
    slow: Bool[Array, " R"]
    """The sources that keep two thirds of their variance from one block to the next."""

    @property
    def kurtoses(self) -> PerSource:
        return self.cumulants.diagonal().real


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
        return inner(probes, s), inner(probes, cubes), s.sum(1), count_of(s, used)

    parameters = frame.origin, unmixing @ frame.forward, mixing, statistics.scale(), pseudo
    totals = sum_over_blocks(probes, sums, parameters, kept.y, kept.mask, cached_length(len(kept.y)))
    second, fourth, means, shares = (x / nonzero(statistics.n_samples) for x in totals)
    moves = lax.stop_gradient([centred_sums(x, shares) for x in (second, fourth)])
    own = jnp.eye(second.shape[1], len(unmixing), dtype=shares.dtype) * (
        2 + squared(pseudo.T)
    )  # the variance moves too
    lasting = (means[1:] * means[:-1].conj()).real.sum(0) / nonzero((shares[1:] * shares[:-1]).sum())
    return Cross(
        _to_sensors(mixing), fourth.sum(0), shares, moves[0], moves[1] - own * moves[0], lasting > 2 / 3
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
    )


def with_bias(moves: Inexact[Array, "K R R"], cross: Cross) -> Errors:
    """From the method's own `moves` among the sources. Outside their span, the covariance moves it."""
    n_probes, n_sources = cross.cumulants.shape
    moves = jnp.concatenate([moves, cross.covariance_moves[:, n_sources:]], 1)
    own, kurtoses = jnp.eye(n_probes, n_sources, dtype=moves.dtype), nonzero(cross.kurtoses)
    gap = cross.cumulants / kurtoses - own
    changes = jnp.diagonal(cross.cumulant_moves, axis1=1, axis2=2).real[:, None]
    gap_moves = (cross.cumulant_moves - (gap + own) * changes) / kurtoses - moves
    surprise = off_diagonal(squared(gap) / (variance(squared(gap_moves), cross.shares) + _ROUNDING))
    n_terms = len(cross.to_sensors) - 1
    each, overall = surprise.sum(0) / max(n_probes - 1, 1), surprise.sum() / max(n_probes - 1, 1) / n_sources
    real = jnp.maximum(1 - chance(n_terms) / each, 1 - chance(n_terms * n_sources) / overall).clip(0)
    turned = turns(jnp.concatenate([gap[None], moves]), own, cross.to_sensors)
    variances = variance(turned[1:], cross.shares) + real * turned[0]
    return Errors(variances, jnp.where(real.any(), each.max(), 1), cross.slow.any()).only(~cross.slow)


def outside_variances(cross: Cross) -> PerSource:
    """The part of the errors that lies outside the span of the columns."""
    n = len(cross.kurtoses)
    cumulants = jnp.concatenate([jnp.diag(cross.cumulants.diagonal()), cross.cumulants[n:]])
    outside = cross._replace(cumulants=cumulants)
    return with_bias(0 * cross.cumulant_moves[:, :n], outside).variances


def jade_errors(cross: Cross) -> Errors:
    """Whitening sets the symmetric part of a move, and each pair's cross-cumulants set the rest."""
    n, weights = len(cross.kurtoses), cross.kurtoses**2
    free = cross.cumulant_moves[:, :n] / nonzero(cross.kurtoses)
    slack = cross.covariance_moves[:, :n] - free - free.conj().mT
    errors = with_bias(
        off_diagonal(free + slack * weights[:, None] / nonzero(weights[:, None] + weights)), cross
    )
    # A Gaussian source's kurtosis has four times the variance of its cross-cumulants, or twice if complex.
    noise = variance(squared(cross.cumulant_moves), cross.shares)
    doubt = jnp.minimum(noise.diagonal(), 4 * off_diagonal(noise[:n]).sum(0) / (n - 1) if n > 1 else jnp.inf)
    changes = jnp.diagonal(cross.cumulant_moves, axis1=1, axis2=2).real
    return errors.only((weights > SIGNIFICANT**2 * doubt) & recurs(cross.kurtoses, changes))


def infomax_errors(white: White, fitted: Fitted, cross: Cross) -> Errors:
    """A score that is learnt from Gaussian samples fits their chance shape, and so claims a curvature. Only
    what exceeds chance counts. How large that is follows from how much the gradient varies between blocks."""

    (unmixing, scores, pairs, _), n = fitted, len(fitted.unmixing)
    s, excess = transformed(unmixing, white.z), jnp.maximum(scores.information[:, None] - 1, 0)
    s = jnp.pad(s, [(0, 0), (0, -s.shape[1] % N_BLOCKS)])
    (psi, slope, _), present = score(scores, s), squared(s[:1]) > 0
    mean, roughness = (x @ present.T.astype(x.dtype) / white.n_samples for x in (psi, (slope - 1) ** 2))
    by_block = [x.reshape(n, N_BLOCKS, -1) for x in (psi, s)]
    gradients = jax.vmap(inner, 1)(*by_block) - mean * by_block[1].sum(2).T[:, None].conj()
    gradients = centred_sums(gradients / white.n_samples, cross.shares)
    noise = variance(squared(gradients - cross.covariance_moves[:, :n]), cross.shares)
    level = noise * roughness / nonzero(jnp.abs(excess))
    credit = jnp.maximum(pairs.plain - 1, 0) ** 2 > (N_FUNCTIONS + 1) * chance(N_FUNCTIONS + 1) * level
    pairs = Pairs(1 + credit * (pairs.plain - 1), credit * pairs.mirrored).definite(1e-4)
    typical = off_diagonal(level).sum(1) / (n - 1) if n > 1 else level[0]
    return with_bias(pairs.solve(gradients), cross).only(
        excess[:, 0] ** 2 > (N_FUNCTIONS + n) * chance(N_FUNCTIONS + n) * typical
    )
