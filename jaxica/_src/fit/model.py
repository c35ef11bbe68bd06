"""The least-squares problem `C ~ sum_r k_r b_r b_r^T`, with `b_r` the coordinates of `a_r a_r^H`.

A step `u_r` stands for the change of the term `k_r a_r^4` by `k_r da_r + dk_r a_r / 4`. The normal matrix
then depends on the unit columns alone, and a kurtosis can pass through zero.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxica._src.execution.definite import solve_definite
from jaxica._src.numerics.linalg import (
    add_diagonal,
    from_real_rows,
    nonzero,
    real_rows,
    safe_sqrt,
    squared,
    unit_columns,
)
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers.implicit import DENSE_LIMIT
from jaxica._src.solvers.levenberg import Problem
from jaxica._src.statistics.hermitian import curvature, outer
from jaxica._src.types import Columns, Operator, PerSource, Quartic, Scalar

_COOLING, _COLD = 0.88, 1e-5


class Terms(NamedTuple):
    columns: Columns
    kurtoses: PerSource
    heat: Scalar
    """A further ridge that fades with each step. It steers a search away from huge terms that cancel."""


class Target(NamedTuple):
    """The misfit is `|cumulant - weight @ model @ weight.T|`, so `cumulant` is already weighted."""

    cumulant: Quartic
    weight: Quartic | None
    ridge: Scalar
    """The cost of a squared kurtosis: a weak prior, in proportion to the sampling noise."""


def is_dense(columns: Columns) -> bool:
    """Whether the normal matrix is formed. A larger problem is solved unweighted, by conjugate gradients."""
    return columns.size * (1 + jnp.iscomplexobj(columns)) <= DENSE_LIMIT


def _weighted(x: Array, target: Target) -> Array:
    return x if target.weight is None else jnp.tensordot(target.weight, x, 1)


def features(columns: Columns, target: Target) -> Float[Array, "N R"]:
    return _weighted(outer(columns), target)


def residual(terms: Terms, target: Target) -> Quartic:
    b = features(terms.columns, target)
    return target.cumulant - (b * terms.kurtoses) @ b.T


def misfit(terms: Terms, target: Target) -> Scalar:
    return squared(residual(terms, target)).sum()


def cost(terms: Terms, target: Target) -> Scalar:
    return misfit(terms, target) + (target.ridge + terms.heat) * squared(terms.kurtoses).sum()


def with_kurtoses(columns: Columns, target: Target) -> Terms:
    """The best kurtoses for these columns."""
    b = features(columns, target)
    gram = squared(b.T @ b)
    ridge = 4 * epsilon(gram) * gram.diagonal() + (gram.diagonal() == 0)
    kurtoses = solve_definite(add_diagonal(gram, ridge + target.ridge), (b * (target.cumulant @ b)).sum(0))
    return Terms(columns, kurtoses, jnp.zeros_like(target.ridge))


def _own_directions(columns: Columns) -> list[Array]:
    return [real_rows(columns), real_rows(1j * columns)] if jnp.iscomplexobj(columns) else [columns]


def stiff_directions(terms: Terms, target: Target) -> Array:
    """Rows `v` that each add `(v . u_r)^2` to a step's cost: the ridge, and a complex column's idle phase."""
    along, *phase = _own_directions(terms.columns)
    return jnp.stack([4 * safe_sqrt(target.ridge + terms.heat) * along, *phase])


def _normal_operator(columns: Columns, stiff: Array) -> Operator:
    """The unweighted normal matrix as a product that costs `J R^2`: two terms overlap by `|a_r^H a_s|^4`."""
    overlap = columns.conj().T @ columns
    power = squared(overlap).astype(overlap.dtype)
    cube, square = power * overlap, overlap * overlap

    def multiply(u: Array) -> Array:
        step = from_real_rows(u, columns)
        moved = step.conj().T @ columns
        image = 4 * (step @ cube + columns @ (2 * power * moved + square * moved.conj()))
        return real_rows(image) + (stiff * (stiff * u).sum(1, keepdims=True)).sum(0)

    return multiply


def _bending(terms: Terms, error: Array, b: Array, pull: Array, slopes: Array, hessian: Array) -> Array:
    """What the residual adds to each column's block `(d, R, d)` of the normal matrix to make it Newton's."""
    identity = jnp.eye(slopes.shape[1], dtype=b.dtype)[:, None]
    block = (slopes[..., None] * jnp.tensordot(error, slopes, 1).mT[:, None]).sum(0)
    block += jnp.tensordot(hessian, pull, (0, 0)).mT - 2 * (b * pull).sum(0)[:, None] * identity
    # Only moves across a column bend the model: its own direction, and its phase, are projected out.
    for v in _own_directions(terms.columns):
        image = (block * v.T).sum(2)
        image -= v * (v * image).sum(0) / 2
        block -= v[..., None] * image.T + image[..., None] * v.T
    return block * (-2 / nonzero(terms.kurtoses))[:, None]


def linearize(terms: Terms, near: Array | None, target: Target) -> tuple[Array, Array | Operator]:
    columns, x, stiff = terms.columns, real_rows(terms.columns), stiff_directions(terms, target)
    size, n_sources = x.shape
    shrink = 4 * (target.ridge + terms.heat) * terms.kurtoses * x
    b, back = jax.vjp(lambda x: features(from_real_rows(x, columns), target), x)
    pull = (error := target.cumulant - (b * terms.kurtoses) @ b.T) @ b
    if not is_dense(columns):
        return 2 * back(pull)[0] - shrink, _normal_operator(columns, stiff)

    # The features are quadratic, so their slopes are a constant tensor times the columns.
    constant = jnp.asarray(curvature(len(columns), jnp.iscomplexobj(columns)), x.dtype)
    hessian = _weighted(constant, target)
    slopes = hessian @ x
    flat = slopes.reshape(len(slopes), -1)
    blocks = reduce(jnp.add, (v[:, :, None] * v.T for v in stiff))
    if near is not None:
        blocks += jnp.where(near & (terms.heat == 0), _bending(terms, error, b, pull, slopes, hessian), 0)
    cross = flat.T @ b
    # Tiling the small factors keeps the rows of the big one contiguous.
    mirrored = cross.reshape(size, n_sources, n_sources).transpose(2, 0, 1).reshape(n_sources, -1)
    normal = (flat.T @ flat).reshape(size, n_sources, -1) * jnp.tile(b.T @ b, size)
    normal += jnp.tile(cross, size).reshape(normal.shape) * mirrored
    normal = 2 * normal + (blocks[..., None] * jnp.eye(n_sources, dtype=x.dtype)[:, None]).reshape(
        normal.shape
    )
    return 2 * (slopes * pull[:, None]).sum(0) - shrink, normal.reshape(x.size, x.size)


def retract(terms: Terms, u: Array, target: Target) -> Terms:
    columns, step = terms.columns, from_real_rows(u, terms.columns)
    along = (columns.conj() * step).sum(0)
    kurtoses = terms.kurtoses + 4 * along.real
    sign = jnp.where(kurtoses < 0, -1, 1).astype(columns.dtype)
    columns = unit_columns(sign * (columns * kurtoses.astype(columns.dtype) + step - columns * along))
    return Terms(columns, kurtoses, jnp.where(terms.heat > _COLD + target.ridge, _COOLING * terms.heat, 0))


LEAST_SQUARES = Problem(cost, linearize, retract, final=lambda terms: terms.heat == 0)
