"""The (J-)orthogonal or unitary bases as a manifold: a chart, the two objectives, and optax on them."""

__lazy_modules__ = ["optax"]

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxica._src.execution.loops import select
from jaxica._src.numerics.linalg import squared
from jaxica._src.numerics.precision import epsilon
from jaxica._src.types import Basis, MatrixSet, PerSource

_STEPS = 100  # between moves of the chart


def origin(basis: Basis) -> Array:
    """The chart's coordinates of `basis` itself: one angle for each pair, or two if it is complex."""
    n = len(basis)
    return jnp.zeros((1 + jnp.iscomplexobj(basis), n * (n - 1) // 2), basis.real.dtype)


def generator(x: Array, signs: PerSource) -> Array:
    n = len(signs)
    entries = x[0] if len(x) == 1 else lax.complex(x[0], x[1])
    upper = jnp.zeros((n, n), entries.dtype).at[np.triu_indices(n, 1)].set(entries, unique_indices=True)
    return (upper - upper.conj().T) * signs.astype(entries.dtype)


def retract(basis: Basis, x: Array, signs: PerSource) -> Array:
    """Move by the Cayley transform, which keeps `basis^H diag(signs) basis`."""
    half, identity = generator(x, signs) / 2, jnp.eye(len(basis), dtype=basis.dtype)
    return basis @ jnp.linalg.solve(identity - half, identity + half)


def rotated(matrices: MatrixSet, basis: Basis) -> Array:
    return jnp.einsum("ir,isk->rsk", basis.conj(), jnp.einsum("ijk,js->isk", matrices, basis))


def energy(matrices: MatrixSet, basis: Basis, diagonal: bool) -> Array:
    """The sum of squares on the diagonals of the rotated set, or off them."""
    if diagonal:
        return squared((basis.conj()[..., None] * jnp.einsum("ijk,jr->irk", matrices, basis)).sum(0)).sum()
    return jnp.where(np.eye(len(basis), dtype=bool), 0, squared(rotated(matrices, basis)).sum(-1)).sum()


def default_optimizer() -> optax.GradientTransformation:
    return optax.lbfgs(
        linesearch=optax.scale_by_backtracking_linesearch(20, decrease_factor=0.5, increase_factor=2)
    )


class _Round(NamedTuple):
    basis: Basis
    stride: Array
    number: Array
    converged: Array


def descend(
    optimizer: optax.GradientTransformation,
    matrices: MatrixSet,
    signs: PerSource,
    basis: Basis,
    *,
    off: bool,
    max_rounds: int,
) -> tuple[Array, Array]:
    """Minimize the unwanted energy of a set of norm 1. Returns the basis and whether it is stationary.

    Each round runs the optimizer in a chart around the best basis so far. A round that ends above its best
    point shrinks the chart, which lets an optimizer with a fixed learning rate settle.
    """
    optimizer, eps = optax.with_extra_args_support(optimizer), epsilon(basis)

    def run(previous: _Round) -> _Round:
        def loss(x: Array) -> Array:
            return energy(matrices, retract(previous.basis, previous.stride * x, signs), diagonal=off)

        def step(state: tuple) -> tuple:
            x, memory, best, _, count = state
            value, grad = jax.value_and_grad(loss)(x)
            updates, memory = optimizer.update(grad, memory, x, value=value, grad=grad, value_fn=loss)
            slope = squared(grad).sum() / previous.stride**2
            # Where rounding hides the change of the value, the slope decides.
            best = select(
                (value < best[1]) | ((value <= best[1] * (1 + 8 * eps)) & (slope < best[2])),
                (x, value, slope),
                best,
            )
            return x + updates.astype(x.dtype), memory, best, value, count + 1

        def flat(best: tuple[Array, ...], slack: float) -> Array:
            return best[2] <= slack * eps * (0.01 * best[1] + eps)

        x, high = origin(basis), jnp.asarray(jnp.finfo(basis.dtype).max / 2)
        state = x, optimizer.init(x), (x, high, high), high, jnp.array(0)
        _, _, best, last, _ = lax.while_loop(lambda s: (s[4] < _STEPS) & ~flat(s[2], 1), step, state)
        settled = last <= best[1] * (1 + 8 * eps)
        stalled = settled | (previous.stride < eps**0.5)
        return _Round(
            retract(previous.basis, previous.stride * best[0], signs),
            previous.stride * jnp.where(settled, 1, 0.3).astype(x.dtype),
            previous.number + 1,
            flat(best, 1) | (stalled & (previous.number > 0) & flat(best, 1e3)),
        )

    first = _Round(basis, jnp.ones((), basis.real.dtype), jnp.array(0), jnp.array(False))
    last = lax.while_loop(lambda r: (r.number < max_rounds) & ~r.converged, run, first)
    return last.basis, last.converged
