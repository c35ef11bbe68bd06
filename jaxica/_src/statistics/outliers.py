"""Samples that would move the cumulant further than its sampling noise, and so are set aside.

After whitening, a sample adds `|z|^4 / T` to the fourth moments, whose noise is of order `mean(|z|^4) /
sqrt(T)`.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxica._src.execution.loops import iterate, only_if, zeros_like_result
from jaxica._src.execution.reductions import few_rows
from jaxica._src.execution.samples import N_BLOCKS, cached_length, evened, every, for_each_sample, split
from jaxica._src.numerics.linalg import nonzero, real_rows, short_sum, squared
from jaxica._src.solvers.implicit import with_derivatives
from jaxica._src.statistics.frame import Survey, in_frame, rows_in_frame, survey
from jaxica._src.types import Count, Flag, Mask, Samples, Scalar

type Marks = Bool[Array, " T"]

_HARM = 1.5  # times the sampling noise
_USUAL = 3  # times the power of the peaks that nearly every block has
_ROUNDS = 4  # of whitening again: gross outliers hide smaller ones
_STRETCH = 16  # samples over which a burst's power is taken


class Screened(NamedTuple):
    y: Samples
    mask: Mask
    survey: Survey
    n_outliers: Count
    given: Mask = None
    """The mask before any were set aside."""


def _recurring(x: Float[Array, " K"], n_blocks: int = 3) -> Scalar:
    """The level that so many blocks reach. One burst may touch two."""
    return jnp.where((x[:, None] <= x).sum(1) >= n_blocks, x, 0).max()


def _limit(energy: Scalar, n_samples: Scalar, whole: int = 0) -> Scalar:
    """The sum of `|z|^4` that does harm, where all the samples have this `energy`."""
    return _HARM * jnp.sqrt(jnp.maximum(n_samples, whole)) * energy / nonzero(n_samples)


def does_harm(gone: Float[Array, " K"], energy: Scalar, n_samples: Scalar) -> Flag:
    """Whether what short chunks set aside, with this sum of `|z|^4` in each block, is gross for them all.

    The margin keeps the result of a clean recording independent of how it was cut.
    """
    return gone.max() > _USUAL * _limit(energy, n_samples) + _USUAL**2 * _recurring(gone, N_BLOCKS - 2)


def _stretches(x: Array) -> Array:
    return jnp.pad(x, (0, -len(x) % _STRETCH)).reshape(-1, _STRETCH).sum(1)


def _levels(power: Float[Array, " T"], used: Marks) -> tuple[Array, Scalar]:
    """The power of each stretch, and the highest that recurs in the recording."""
    levels = _stretches(power * used) / nonzero(_stretches(used.astype(power.dtype)))
    return levels, _recurring(split(levels, N_BLOCKS).max(1))


def _remaining(state: tuple[Marks, Count], data: tuple[Array, Scalar, Scalar]) -> tuple[Marks, Count]:
    """Without the samples whose power is gross, nor the loud samples of bursts if together they do harm. A
    burst is where several samples are gross, or a stretch twice as loud as any that recurs."""
    used, (power, gross, limit) = state[0], data
    rest = used & (power <= gross)
    levels, recurring = _levels(power, rest)
    burst = jnp.pad((levels > 2 * recurring) | (_stretches(used & ~rest) >= _STRETCH // 4), 1)
    near = jnp.repeat(burst[:-2] | burst[1:-1] | burst[2:], _STRETCH)[: len(power)]
    loud = near & rest & (power > recurring) & (recurring > 0)
    rest &= ~(loud & (jnp.where(loud, power**2, 0).sum() > limit))
    return rest, (used & ~rest).sum(dtype=jnp.int32)


def _powers(found: Survey, y: Samples) -> Float[Array, " T"]:
    """`|z|^2`."""

    def at_once(found: Survey, x: Samples) -> Array:
        squares = real_rows(in_frame(found.frame, found.finite, x, None)) ** 2
        return short_sum(squares) if len(squares) <= 16 else squares.sum(0)

    def fused(found: Survey, x: Samples) -> Array:
        return reduce(jnp.add, (row * row for row in rows_in_frame(found, x, None)))

    return fused(found, y) if few_rows(y) else for_each_sample(at_once, found, y, cached_length(len(y)))


def _harmful(found: Survey, y: Samples, used: Marks, whole: int) -> tuple[Marks, Count]:
    """The samples that remain, and how many have gone."""
    # Behind a barrier a kernel stores the powers, and does not read the samples again for each use.
    power, none = lax.optimization_barrier(jnp.where(used, _powers(found, y), 0)), jnp.int32(0)
    by_block, peaks = (split(power, N_BLOCKS) ** 2).sum(1), split(power, N_BLOCKS).max(1)
    limit = _limit(by_block.sum(), found.n_samples, whole)

    suspect = jnp.maximum(peaks.max() ** 2, by_block.max() - _recurring(by_block)) > limit
    suspect &= found.n_samples >= N_BLOCKS * len(found.frame.forward)  # or every sample weighs too much

    def looked_at() -> tuple[Marks, Count]:
        levels, recurring = _levels(power, used)
        usual = _recurring(peaks, N_BLOCKS - 2)  # a sparse source peaks all along
        gross = jnp.maximum(limit**0.5, _USUAL * usual)
        likely = suspect & ((peaks.max() > gross) | (levels.max() > 2 * recurring))
        return only_if(likely, _remaining, (used, none), (power, gross, limit))

    return lax.cond(suspect, looked_at, lambda: (used, none))


class _Round(NamedTuple):
    number: Count
    again: Flag
    used: Marks
    n_outliers: Count
    survey: Survey


def _rounds(y: Samples, given: Marks, surveyed: Callable[..., Survey], whole: int) -> _Round:
    def step(last: _Round, y: Samples) -> _Round:
        found = surveyed(y, last.used)
        rest, n_gone = _harmful(found, y, last.used, whole)
        again = (n_gone > 0) & (last.number < _ROUNDS)
        return _Round(
            last.number + 1, again, jnp.where(again, rest, last.used), last.n_outliers + again * n_gone, found
        )

    first = _Round(jnp.array(0), jnp.array(True), given, jnp.int32(0), zeros_like_result(surveyed, y, given))
    return iterate(lambda last: last.again, step, first, y)


def screened(y: Samples, mask: Mask, n_axes: int, *, screen: bool, whole: int = 0) -> Screened:
    """The samples in even blocks, and their survey. `y` may be part of a recording of length `whole`."""
    y, mask = evened(y, mask)
    surveyed = jax.jit(partial(survey, n_axes=n_axes))  # traced once
    if not screen:
        return Screened(y, mask, surveyed(y, mask), jnp.int32(0))
    *_, used, n_outliers, found = _rounds(y, every(y, mask), surveyed, whole)
    return Screened(y, used, with_derivatives(surveyed, found, y, used), n_outliers, mask)


def without_clicks(y: Samples, mask: Mask) -> Marks:
    """The samples to use where time structure is the signal. Outliers stay if they ring, as after an impact:
    if their spectrum is three standard errors less flat than that of white noise."""
    given = every(y, mask)
    *_, used, n_outliers, found = _rounds(y, given, jax.jit(partial(survey, n_axes=len(y))), 0)

    def rings() -> Flag:
        z = in_frame(found.frame, found.finite, lax.stop_gradient(y), given)
        loud = given & ~used | jnp.repeat(_stretches(given & ~used) >= _STRETCH // 4, _STRETCH)[: len(used)]
        power = squared(jnp.fft.fft(z * loud / nonzero(jnp.abs(z).max())))
        means = power.mean(1, keepdims=True)
        flatness = (means * jnp.log(power / nonzero(means) + 1e-6)).mean() / nonzero(means.mean())
        # The logarithm of white noise's power has this mean and variance, at half as many frequencies.
        return flatness < -np.euler_gamma - 3 * jnp.sqrt(np.pi**2 / 3 / nonzero(loud.sum()))

    return jnp.where(lax.cond(n_outliers > 0, rings, lambda: jnp.array(False)), given, used)
