"""The Gaussian (Whittle) likelihood of tile covariances `A D_k A^H + noise`, and Fisher's scoring for it.

The noise has any covariance `L L^H`, the same in every tile. A step holds the move of the columns, the
relative change `L X L^H` of the noise, and that of each tile's powers. Only the first two are shared, so the
normal matrix is an arrow, and each tile's powers are eliminated on their own.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact, PyTree

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.execution.loops import zeros_like_result
from jaxica._src.execution.tiles import tiled
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    nonzero,
    norm,
    off_diagonal,
    product,
    real_rows,
    squared,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.ascent import solve_near
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.levenberg import Problem
from jaxica._src.statistics.hermitian import lift, outer, pack, unpack
from jaxica._src.statistics.tiles import Covariances
from jaxica._src.types import Columns, Operator, Scalar, Square

_FLOOR = 1e-4  # of a tile's power, on every axis of both data and model: what float32 can invert
_PRIOR = 0.01  # samples' worth of belief that a power is the tile's own, which keeps it above zero
_FALL = 0.8  # the share of a power that one step may take away in full


class Observed(NamedTuple):
    whiteners: Inexact[Array, "K J J"]
    levels: Float[Array, " K"]
    """Each tile's mean power on an axis."""
    shares: Float[Array, " K"]
    unit: Scalar
    """What one degree of freedom of chance adds to the cost."""


class Powers(NamedTuple):
    columns: Columns
    noise: Square
    """L, which is lower triangular."""
    powers: Float[Array, "K R"]


class Arrow(NamedTuple):
    shared: Float[Array, "P P"]
    cross: Float[Array, "K R P"]
    own: Float[Array, "K R R"]


def each_tile(function: Callable[..., PyTree], *args: PyTree, shared: PyTree = ()) -> PyTree:
    """The tiles are a batch of small problems, and so run on lanes."""
    return jax.vmap(lambda *own: tiled(function, *own, *shared))(*args)


def observed(tiles: Covariances) -> Observed:
    levels = jnp.trace(tiles.matrices, axis1=1, axis2=2).real / tiles.matrices.shape[1] + 1e-8
    whiteners = each_tile(
        lambda c, level: inverse_factor(add_diagonal(c, _FLOOR * level)), tiles.matrices, levels
    )
    total = nonzero(tiles.counts.sum())
    unit = (1 if jnp.iscomplexobj(whiteners) else 2) / total
    return Observed(whiteners, levels, tiles.counts / total, unit)


def _factor(matrix: Square) -> Square:
    return jnp.tril(matrix @ inverse_factor(matrix).conj().T)


def first_powers(columns: Columns, data: Observed) -> Powers:
    """No source is louder than the least that a filter for its column lets through, nor is the noise."""
    (n_axes, n_sources), whiteners = columns.shape, data.whiteners
    most = 1 / (squared(whiteners @ columns).sum(1) + 1e-10)
    precision = jnp.einsum("k,kij,kil->jl", data.shares, whiteners.conj(), whiteners)
    noise = inverse_factor(add_diagonal(precision, 1e-6 * jnp.trace(precision) + 1e-6))
    return Powers(columns, _factor(noise.conj().T @ noise) / 2, most * 0.7 * min(n_axes / n_sources, 1))


def whitened(whitener: Square, level: Scalar, powers: Array, columns: Array) -> tuple[Array, Array]:
    """Where the tile's covariance is white: the model's inverse factor, and its sources and noises."""
    terms = whitener @ columns * jnp.pad(jnp.sqrt(powers), (0, len(columns)), constant_values=1)
    return inverse_factor(terms @ terms.conj().T + _FLOOR * level * whitener @ whitener.conj().T), terms


def over_model(function: Callable[..., PyTree], x: Powers, data: Observed) -> PyTree:
    shared = [jnp.hstack([x.columns, x.noise])]
    return each_tile(function, data.whiteners, data.levels, x.powers, shared=shared)


def _deviance(*tile: Array) -> Scalar:
    half = whitened(*tile)[0]
    diagonal = squared(half.diagonal())
    return 2 * (squared(off_diagonal(half)).sum() + (diagonal - 1 - jnp.log(diagonal)).sum())


def deviances(x: Powers, data: Observed) -> Float[Array, " K"]:
    """What each tile adds to the cost: about its share times the square of its relative error."""
    return data.shares * over_model(_deviance, x, data)


def cost(x: Powers, data: Observed) -> Scalar:
    ratios = x.powers / data.levels[:, None]
    prior = (ratios - 1 - jnp.log(ratios)).sum() + squared(x.noise).sum() - len(x.noise)
    return deviances(x, data).sum() + 2 * _PRIOR * data.unit * (
        prior - jnp.log(squared(x.noise.diagonal())).sum()
    )


def _tile_terms(whitener: Square, level: Scalar, powers: Array, *shared: Array) -> tuple[Array, ...]:
    half, terms = whitened(whitener, level, powers, *shared)
    back, terms, roots, n = (half @ whitener).conj().T, half @ terms, jnp.sqrt(powers), len(powers)
    error = half @ (half.conj().T @ terms) - terms
    pulls = 2 * back @ error[:, :n] * roots, terms.conj().T @ error
    return *pulls, back @ back.conj().T, back @ terms, terms.conj().T @ terms


def push(rise: Array, data: Observed) -> Array:
    """The curvature that a power has beyond Fisher's: the prior's, and that of a push towards zero."""
    return _PRIOR * data.unit + jnp.maximum(-rise, 0)


def slopes(x: Powers, data: Observed) -> tuple[Float[Array, "K P"], Float[Array, "K R"], Arrow]:
    """Minus half the cost's gradient, in each tile's part of the shared unknowns and in its own, and half of
    Fisher's stand-in for the Hessian."""
    pull, rise, precision, duals, overlaps = over_model(_tile_terms, x, data)
    n, w, roots = x.powers.shape[1], data.shares[:, None], jnp.sqrt(x.powers)[:, None]
    gram, scaled = w[..., None] * squared(overlaps[:, :n, :n]), overlaps[..., :n] * roots

    def flat(moves: Array) -> Array:
        """`(..., J, R)` in real coordinates."""
        parts = [moves.real, moves.imag] if jnp.iscomplexobj(moves) else [moves]
        return jnp.concatenate(parts, -2).reshape(*moves.shape[:-2], -1)

    # A move X of the columns meets the curvature `2 (S X G + U X^H U)`.
    u, weight = duals[..., :n] * roots, 2 * w[..., None]
    direct = jnp.einsum("kij,ksr->jsir", weight * precision, roots.mT * scaled[:, :n])
    mirrored = jnp.einsum("kis,kjr->jsir", weight * u, u)
    images = [direct + mirrored, 1j * (direct - mirrored)][: 1 + jnp.iscomplexobj(u)]
    among = flat(jnp.concatenate(images)).reshape(-1, flat(x.columns).size)
    cross = flat((weight * duals[..., :n]).mT[..., None] * scaled[:, :n, None])

    # Neither the length nor the phase of a column is free.
    own = jnp.eye(n, dtype=w.dtype)[:, None] * x.columns
    idle = flat(jnp.concatenate([own, 1j * own][: len(images)]))
    among += idle.T @ (idle * (idle**2 @ among.diagonal() + 1)[:, None])
    pull = flat(w[..., None] * (pull - x.columns * (x.columns.conj() * pull).sum(1, keepdims=True)))

    prior, ratios, complex = _PRIOR * data.unit, x.powers / data.levels[:, None], len(images) == 2
    own_rise = w * jnp.diagonal(rise, axis1=1, axis2=2)[:, :n].real + prior * (1 - ratios)
    noise_rise = (
        pack(jnp.moveaxis(rise[:, n:, n:] + prior * add_diagonal(-x.noise.conj().T @ x.noise, 1), 0, -1)).T
        * w
    )
    basis = unpack(jnp.eye(noise_rise.shape[1], dtype=w.dtype), complex)
    noisy = flat(
        jnp.einsum(
            "iabr,abn->nir", jnp.einsum("kia,kbr->iabr", weight * duals[..., n:], scaled[:, n:]), basis
        )
    )
    steady = jnp.tensordot(data.shares, jax.vmap(lift)(overlaps[:, n:, n:]), 1)
    arrow = Arrow(
        jnp.block([[among, noisy.T], [noisy, add_diagonal(steady, push(-norm(noise_rise.sum(0)), data))]]),
        jnp.concatenate([cross, w[..., None] * jax.vmap(outer)(overlaps[:, n:, :n]).mT], 2),
        jax.vmap(add_diagonal)(gram, push(own_rise, data)),
    )
    return jnp.hstack([pull, noise_rise]), own_rise, arrow


def reduced(arrow: Arrow, damping: Scalar | float) -> Arrow:
    """The inverse factors of the tiles' blocks and of what they leave of the shared one, and the cross terms
    in the coordinates of the first."""

    def factor(block: Array, ridge: Scalar) -> Array:
        return inverse_factor(add_diagonal(block, (ridge + 8 * epsilon(block)) * block.diagonal()))

    own = each_tile(factor, arrow.own, shared=[jnp.asarray(damping, arrow.own.dtype)])
    cross = product(own, arrow.cross)
    rows, ridge = cross.reshape(-1, len(arrow.shared)), (damping + 8 * epsilon(own)) * arrow.shared.diagonal()
    return Arrow(inverse_factor(add_diagonal(arrow.shared - rows.T @ rows, ridge)), cross, own)


def solve_reduced(factors: Arrow, b: Array) -> Array:
    half, cross, own = factors
    rest = (own * b[len(half) :].reshape(len(own), 1, -1)).sum(2)
    step = half.T @ (half @ (b[: len(half)] - jnp.tensordot(rest, cross, 2)))
    return jnp.concatenate([step, (own * (rest - cross @ step)[..., None]).sum(1).ravel()])


def _linearize(x: Powers, _: Array, data: Observed) -> tuple[Array, Arrow]:
    shared, own, arrow = slopes(x, data)
    return jnp.concatenate([shared.sum(0), own.ravel()]), arrow


def retract(x: Powers, step: Array, _: Observed) -> Powers:
    """Powers and noise move in straight lines, along which they can stand in for each other, until they near
    zero."""
    move, change, growth = jnp.split(step, [real_rows(x.columns).size, len(step) - x.powers.size])
    change = unpack(change / jnp.maximum(norm(change) / _FALL, 1), jnp.iscomplexobj(x.noise))
    beyond = jnp.maximum(-_FALL - growth, 0)
    growth = (1 + growth + beyond) / (1 + beyond / (1 - _FALL))
    return Powers(
        unit_columns(x.columns + from_real_rows(move.reshape(-1, x.columns.shape[1]), x.columns)),
        x.noise @ _factor(add_diagonal(change, 1.0)),
        x.powers * growth.reshape(x.powers.shape),
    )


def _step(arrow: Arrow, damping: Scalar, descent: Array) -> tuple[Array, Scalar]:
    move = solve_reduced(reduced(arrow, damping), descent)
    return move, move @ descent


SCORING = Problem(cost, _linearize, retract, solve=_step, rounding=_FLOOR**-0.5)


def _stationary(step: Array, parameters: tuple[Powers, Observed]) -> Array:
    x, data = parameters
    move = from_real_rows(step[: real_rows(x.columns).size].reshape(-1, x.columns.shape[1]), x.columns)
    idle = real_rows(x.columns * (x.columns.conj() * move).sum(0)).ravel()
    return _linearize(retract(x, step, data), step, data)[0].at[: idle.size].add(-idle)


def _solve(jacobian: Operator, b: Array, parameters: tuple[Powers, Observed]) -> Array:
    return solve_near(jacobian, b, partial(solve_reduced, reduced(slopes(*parameters)[2], 0.0)))


def _still(x: Powers, data: Observed) -> Array:
    return zeros_like_result(_linearize, x, False, data)[0]


def _moved(x: Powers, data: Observed) -> Powers:
    return retract(x, implicit_root(_stationary, _still(x, data), (x, data), _solve), data)


def finished(x: Powers, data: Observed) -> Powers:
    """The best fit `x` with its derivatives. Scoring converges only linearly, so double precision takes a
    step of Newton's first."""
    if epsilon(x.powers) < 1e-10:
        fixed = x, lax.stop_gradient(data)
        descent, jacobian = jax.linearize(partial(_stationary, parameters=fixed), _still(*fixed))
        step = -_solve(jacobian, descent, fixed)
        x = retract(x, jnp.where(norm(step) < 0.1, step, 0), data)
    return with_derivatives(_moved, x, x, data)
