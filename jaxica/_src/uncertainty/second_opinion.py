"""The errors of a method that inverts the mixture, and so takes noise for signal.

`Cum(y, s*, s*, s)` points along the column of the source s, whatever Gaussian noise is added, and hardly
minds an error in s. Its gap to the column measures a bias that no block shows.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Inexact

from jaxica._src.execution.definite import solve_definite
from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.likelihood.infomax import Fitted, Pairs, White
from jaxica._src.likelihood.scores import N_FUNCTIONS, score
from jaxica._src.numerics.linalg import (
    add_diagonal,
    inner,
    nonzero,
    off_diagonal,
    squared,
    transformed,
)
from jaxica._src.types import PerSource, Scalar
from jaxica._src.uncertainty.blocks import (
    SIGNIFICANT,
    Errors,
    centred_sums,
    chance,
    in_like_units,
    recurs,
    variance,
)
from jaxica._src.uncertainty.cross import Cross

_ROUNDING = 1e-8  # a squared gap that float32 could make
_FAINT_KURTOSIS, _FAINT_INFORMATION = 0.5, 1.1  # those of a binary source under as much noise


def _loose_axes(cross: Cross) -> PerSource | float:
    """What the variances gain where the principal axes are hardly stronger than those that were dropped: an
    axis of power p turns `p / (p - q)` times as far as it would alone, towards those of power q."""
    n_sensors, n = len(cross.to_sensors), len(cross.kurtoses)
    if n == n_sensors:
        return 0.0
    standard = cross.to_sensors / nonzero(cross.deviations())[:, None]
    gram = standard[:, :n].conj().T @ standard[:, :n]
    dropped = (squared(standard) * cross.powers)[:, n:].sum() / (n_sensors - n)
    moves = cross.covariance_moves.at[:, :n].set(0)
    loose, firm = cross.turns(moves @ solve_definite(add_diagonal(gram, -dropped), gram)), cross.turns(moves)
    return variance(loose - firm, cross.shares)


def with_bias(
    moves: Inexact[Array, "K R R"], cross: Cross, faint: Bool[Array, " R"] | bool = False
) -> Errors:
    """From the method's own `moves` among the sources. Outside their span, the covariance moves it.

    A `faint` source may be mostly noise, so it has as much bias as the cumulant could miss.
    """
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
    turned = cross.turns(jnp.concatenate([gap[None], moves, gap_moves]))
    chances, cumulants = (variance(x, cross.shares) for x in jnp.split(turned[1:], 2))
    bias = jnp.maximum(real * turned[0], jnp.maximum(_loose_axes(cross), jnp.where(faint, cumulants, 0)))
    misfit = jnp.where(real.any(), each.max(), 1)
    return Errors(chances + bias, misfit, cross.slow.any(), bias.sum() > cumulants.sum() / 2).only(
        ~cross.slow
    )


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
    moves = off_diagonal(free + slack * weights[:, None] / nonzero(weights[:, None] + weights))
    errors = with_bias(moves, cross, jnp.abs(cross.kurtoses) < _FAINT_KURTOSIS)
    # A Gaussian source's kurtosis has four times the variance of its cross-cumulants, or twice if complex.
    noise = variance(squared(cross.cumulant_moves), cross.shares)
    doubt = jnp.minimum(noise.diagonal(), 4 * off_diagonal(noise[:n]).sum(0) / (n - 1) if n > 1 else jnp.inf)
    changes = jnp.diagonal(cross.cumulant_moves, axis1=1, axis2=2).real
    return errors.only((weights > SIGNIFICANT**2 * doubt) & recurs(cross.kurtoses, changes))


def _least_variances(pairs: Pairs, cross: Cross, n_samples: Scalar) -> PerSource:
    """Cramér and Rao's bound for independent samples. The blocks' spread can be far under it by luck."""
    curvature = pairs.plain + jnp.abs(pairs.mirrored)
    leaks = off_diagonal(curvature.T / (curvature * curvature.T - 1)) / n_samples
    seen = in_like_units(cross.to_sensors, cross.deviations())[:, : len(leaks)]
    powers = squared(seen).sum(0)
    return (leaks * (powers[:, None] - squared(seen.conj().T @ seen) / powers)).sum(0) / powers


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
    errors = with_bias(pairs.solve(gradients), cross, scores.information < _FAINT_INFORMATION)
    variances = jnp.maximum(errors.variances, _least_variances(pairs, cross, white.n_samples))
    return errors._replace(variances=variances).only(
        excess[:, 0] ** 2 > (N_FUNCTIONS + n) * chance(N_FUNCTIONS + n) * typical
    )
