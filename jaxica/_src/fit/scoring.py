"""Fisher's scoring for the Gaussian likelihood of tiles, and the derivative of its maximum.

A step holds the move of the columns, the relative change `L X L^H` of the noise, and that of each tile's
powers. Only the first two are shared, so each tile's powers are eliminated on their own.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxica._src.execution.loops import zeros_like_result
from jaxica._src.fit.gaussian import FLOOR, PRIOR, Observed, Powers, cost, lower_factor, over_model, whitened
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    norm,
    real_rows,
    squared,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.arrow import Arrow, reduced, solve_reduced
from jaxica._src.solvers.ascent import solve_near
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.levenberg import Problem
from jaxica._src.statistics.hermitian import lift, outer, pack, unpack
from jaxica._src.types import Operator, Scalar, Square

_FALL = 0.8  # the share of a power that one step may take away in full


class _Seen(NamedTuple):
    """Each tile's terms, the R sources and then the J noises, where its model is white."""

    pulls: Inexact[Array, "K J R"]
    """On the columns."""
    errors: Inexact[Array, "K terms terms"]
    """The tile less its model, between terms."""
    overlaps: Inexact[Array, "K terms terms"]
    precision: Inexact[Array, "K J J"]
    duals: Inexact[Array, "K J terms"]
    """The precision times the terms."""


def _seen(whitener: Square, level: Scalar, powers: Array, columns: Array) -> _Seen:
    half, terms = whitened(whitener, level, powers, columns)
    back, terms = (half @ whitener).conj().T, half @ terms
    error = half @ (half.conj().T @ terms) - terms
    pulls = 2 * back @ error[:, : len(powers)] * jnp.sqrt(powers)
    return _Seen(pulls, terms.conj().T @ error, terms.conj().T @ terms, back @ back.conj().T, back @ terms)


def _flat(moves: Inexact[Array, "... J R"]) -> Array:
    parts = [moves.real, moves.imag] if jnp.iscomplexobj(moves) else [moves]
    return jnp.concatenate(parts, -2).reshape(*moves.shape[:-2], -1)


def push(rise: Array, data: Observed) -> Array:
    """The curvature that a power has beyond Fisher's: the prior's, and that of a push towards zero."""
    return PRIOR * data.unit + jnp.maximum(-rise, 0)


def _among_columns(x: Powers, seen: _Seen, weights: Array) -> Array:
    """A move X of the columns meets the curvature `2 (S X G + U X^H U)`. Their lengths and phases are
    held."""
    n, roots, parts = x.powers.shape[1], jnp.sqrt(x.powers)[:, None], 1 + jnp.iscomplexobj(x.columns)
    u, g = seen.duals[..., :n] * roots, roots.mT * seen.overlaps[:, :n, :n] * roots
    direct = jnp.einsum("kij,ksr->jsir", 2 * weights * seen.precision, g)
    mirrored = jnp.einsum("kis,kjr->jsir", 2 * weights * u, u)
    among = _flat(jnp.concatenate([direct + mirrored, 1j * (direct - mirrored)][:parts]))
    among, own = among.reshape(-1, among.shape[-1]), jnp.eye(n, dtype=roots.dtype)[:, None] * x.columns
    idle = _flat(jnp.concatenate([own, 1j * own][:parts]))
    return among + idle.T @ (idle * (idle**2 @ among.diagonal() + 1)[:, None])


def _fisher(x: Powers, seen: _Seen, data: Observed, noise_push: Scalar, own_push: Array) -> Arrow:
    n, weights = x.powers.shape[1], data.shares[:, None, None]
    duals, scaled = 2 * weights * seen.duals, seen.overlaps[..., :n] * jnp.sqrt(x.powers)[:, None]
    steady = jnp.tensordot(data.shares, jax.vmap(lift)(seen.overlaps[:, n:, n:]), 1)
    basis = unpack(jnp.eye(len(steady), dtype=steady.dtype), jnp.iscomplexobj(duals))
    noisy = jnp.einsum("kia,kbr->iabr", duals[..., n:], scaled[:, n:])
    noisy = _flat(jnp.einsum("iabr,abn->nir", noisy, basis))
    with_columns = _flat(duals[..., :n].mT[..., None] * scaled[:, :n, None])
    with_noise = weights * jax.vmap(outer)(seen.overlaps[:, n:, :n]).mT
    return Arrow(
        jnp.block([[_among_columns(x, seen, weights), noisy.T], [noisy, add_diagonal(steady, noise_push)]]),
        jnp.concatenate([with_columns, with_noise], 2),
        jax.vmap(add_diagonal)(weights * squared(seen.overlaps[:, :n, :n]), own_push),
    )


def slopes(x: Powers, data: Observed) -> tuple[Float[Array, "K P"], Float[Array, "K R"], Arrow]:
    """Minus half the cost's gradient, in each tile's part of the shared unknowns and in its own, and half of
    Fisher's stand-in for the Hessian."""
    seen, n, weights, prior = (
        over_model(_seen, x, data),
        x.powers.shape[1],
        data.shares[:, None],
        PRIOR * data.unit,
    )
    across = seen.pulls - x.columns * (x.columns.conj() * seen.pulls).sum(1, keepdims=True)
    noise = seen.errors[:, n:, n:] + prior * add_diagonal(-x.noise.conj().T @ x.noise, 1)
    noise = weights * jax.vmap(pack)(noise)
    own = weights * jnp.diagonal(seen.errors, axis1=1, axis2=2)[:, :n].real
    own += prior * (1 - x.powers / data.levels[:, None])
    arrow = _fisher(x, seen, data, push(-norm(noise.sum(0)), data), push(own, data))
    return jnp.hstack([weights * _flat(across), noise]), own, arrow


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
        x.noise @ lower_factor(add_diagonal(change, 1.0)),
        x.powers * growth.reshape(x.powers.shape),
    )


def _step(arrow: Arrow, damping: Scalar, descent: Array) -> tuple[Array, Scalar]:
    move = solve_reduced(reduced(arrow, damping), descent)
    return move, move @ descent


SCORING = Problem(cost, _linearize, retract, solve=_step, rounding=FLOOR**-0.5)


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
