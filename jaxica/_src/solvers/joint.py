"""Joint (off-)diagonalization of one set `(R, R, K)`: the solvers in order, and the derivative."""

__lazy_modules__ = ["optax"]

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxica._src.execution.loops import only_if
from jaxica._src.numerics.linalg import nonzero, norm
from jaxica._src.numerics.precision import epsilon
from jaxica._src.solvers import manifold
from jaxica._src.solvers.implicit import implicit_root, with_derivatives
from jaxica._src.solvers.jacobi import jacobi
from jaxica._src.solvers.levenberg import Fit, Problem, levenberg_marquardt, rounding_level
from jaxica._src.solvers.starts import Effort, Search, best_of_starts
from jaxica._src.types import Basis, Flag, MatrixSet, PerSource, Scalar

type SolverChoice = Literal["auto", "jacobi", "optax"] | optax.GradientTransformation

_EFFORT = Effort(most=64, patience=64, confirmations=8, tie=1e-4)


class Solution(NamedTuple):
    basis: Array
    converged: Flag


def _diagonals(x: Array, rotated: Array, signs: Array) -> Array:
    """The first-order change `(R, K)` of the diagonals of a rotated set along `x`."""
    return 2 * (rotated.swapaxes(0, 1) * manifold.generator(x, signs)[..., None]).real.sum(0)


def _linearize(basis: Array, _: Array, data: tuple[Array, Array]) -> tuple[Array, Array]:
    rotated, x = manifold.rotated(data[0], basis), manifold.origin(basis)
    change = partial(_diagonals, rotated=rotated, signs=data[1])
    back = jax.linear_transpose(change, x)
    normal = jax.vmap(lambda e: back(change(e))[0].ravel())(
        jnp.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)
    )
    return -back(jnp.diagonal(rotated).T.real)[0], normal


_OFF_DIAGONAL = Problem(
    cost=lambda basis, data: manifold.energy(data[0], basis, diagonal=True),
    linearize=_linearize,
    retract=lambda basis, x, data: manifold.retract(basis, x, data[1]),
)


def _search(matrices: MatrixSet, signs: PerSource, start: Basis, key: Array, level: Scalar) -> Solution:
    """Second-order descents, from `start` and then from random bases, until the lowest is exact or recurs."""

    def descend(search: Search, data: tuple[Array, ...]) -> tuple[Fit, bool]:
        matrices, signs, start, key, level = data
        x = manifold.origin(start)
        angles = jax.random.normal(jax.random.fold_in(key, search.attempts), x.shape, x.dtype)
        alike = (signs[:, None] == signs)[jnp.triu_indices(len(signs), 1)]
        first = manifold.retract(start, jnp.where(alike & (search.attempts > 0), angles, 0), signs)
        fit = levenberg_marquardt(_OFF_DIAGONAL, first, (matrices, signs), 200, epsilon(x) ** 1.1)
        return fit._replace(converged=fit.converged | (fit.cost <= level)), False

    search = best_of_starts(descend, start, (matrices, signs, start, key, level), _EFFORT, level)
    lowest = (search.best.cost <= level) | (search.repeats >= _EFFORT.confirmations)
    return Solution(search.best.point, lowest & search.best.converged)


def _stationary(x: Array, parameters: tuple[Array, ...]) -> Array:
    """Jacobi's fixed points make the diagonal energy stationary. A descent on the off-diagonal energy
    agrees, unless hyperbolic rotations let the total vary: then that `descended` energy is the one."""
    matrices, signs, basis, *descended = parameters

    def objective(x: Array) -> Array:
        moved = manifold.retract(basis, x, signs)
        value = manifold.energy(matrices, moved, diagonal=True)
        return jnp.where(descended[0], manifold.energy(matrices, moved, False), value) if descended else value

    return jax.grad(objective)(x)


def _moved(*parameters: Array) -> Array:
    _, signs, basis, *_ = parameters
    return manifold.retract(basis, implicit_root(_stationary, manifold.origin(basis), parameters), signs)


def solve_jointly(
    matrices: MatrixSet,
    signs: PerSource | None,
    solver: SolverChoice,
    *,
    off: bool = False,
    rough: bool = False,
    key: Array | None = None,
    noise: Array | float = 0.0,
) -> Solution:
    """The basis Q that makes `Q^H M Q` most (`off`-)diagonal and keeps the signature `signs`.

    A `rough` answer only starts another fit: it stops early, and has no fallback and no derivative.
    Off-diagonalization by "auto" needs a `key`, and accepts at once a relative residual under `noise`.
    """
    n, eps = len(matrices), epsilon(matrices)
    identity = jnp.eye(n, dtype=matrices.dtype)
    if n == 1:
        return Solution(identity, jnp.array(True))
    matrices = matrices * (1 / lax.stop_gradient(nonzero(norm(matrices)))).astype(matrices.dtype)
    fixed = lax.stop_gradient(matrices)
    signature = jnp.ones(n, identity.real.dtype) if signs is None else signs

    def descend(found: Solution, data: tuple[Array, Array], rounds: int) -> Solution:
        optimizer = manifold.default_optimizer() if isinstance(solver, str) else solver
        return Solution(*manifold.descend(optimizer, *data, found.basis, off=off, max_rounds=rounds))

    if solver in ("auto", "jacobi"):
        sweeps = 6 if rough else 20 if off and solver == "auto" else 300
        tolerance = 0.05 if rough else eps**0.6
        found = Solution(*jacobi(fixed, signs, off=off, max_sweeps=sweeps, tolerance=tolerance))
        descended = ~found.converged & (solver == "auto")
        if solver == "auto" and not rough:
            found = only_if(descended, partial(descend, rounds=1 if off else 20), found, (fixed, signature))
            if off:
                assert key is not None
                level = jnp.maximum(jnp.asarray(noise, signature.dtype) ** 2, rounding_level(fixed))
                found = _search(fixed, signature, found.basis, key, level)
    else:
        # The identity can be a stationary point, which a gradient would never leave.
        nudge = 0.1 * jnp.cos(jnp.arange(manifold.origin(identity).size, dtype=signature.dtype) ** 2)
        start = manifold.retract(identity, nudge.reshape(manifold.origin(identity).shape) / n**0.5, signature)
        found = descend(Solution(start, jnp.array(False)), (fixed, signature), 100)
        descended = jnp.array(True)

    finite = jnp.isfinite(found.basis).all()
    basis = jnp.where(finite, found.basis, identity)
    if not rough:
        flags = (descended,) if signs is not None and not off else ()
        basis = with_derivatives(_moved, basis, matrices, signature, basis, *flags)
    return Solution(basis, found.converged & finite)
