"""The public estimator from a given cumulant."""

from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.announce import announce
from jaxica._src.api.options import Method, Refine, given_for, make_plan
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.numerics.precision import as_float, float_type
from jaxica._src.pipeline.mixtures import from_statistics
from jaxica._src.pipeline.plan import TOLERANCE, Given, Plan
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.central import from_tensor


def _from_cumulant(c: Array, given: Given, *, plan: Plan) -> Mixture:
    return from_statistics(from_tensor(as_float(c)), given, plan=plan)


def decompose(
    c: ArrayLike,
    n_sources: int,
    *,
    method: Method = "auto",
    refine: Refine = "auto",
    solver: SolverChoice = "auto",
    noise: ArrayLike | None = None,
    init: ArrayLike | Mixture | None = None,
    key: Array | None = None,
    tolerance: ArrayLike = TOLERANCE,
) -> Mixture:
    """Write a cumulant `(..., J, J, J, J)` as `sum_r k_r a_ir a_jr* a_kr* a_lr`.

    `noise` is the cumulant's relative error. Without it, a search from several starts (method "gamma")
    counts as solved only at rounding level. The other options are those of `identify`.
    """
    tensor = inputs.numeric(c, "c")
    if tensor.ndim < 4 or len(set(tensor.shape[-4:])) != 1:
        raise ValueError(
            f"c must be a cumulant (..., J, J, J, J), not {tensor.shape}. For samples, use identify."
        )
    if refine == "likelihood":
        raise ValueError("refine='likelihood' needs the samples: use identify.")
    batch, dtype = tensor.shape[:-4], float_type(tensor.dtype)
    plan = make_plan(
        tensor.shape[-1], n_sources, dtype, method=method, refine=refine, whiten=False, solver=solver
    )
    level = None if noise is None else inputs.broadcast(batch, inputs.numeric(noise, "noise"), (), "noise")
    if level is not None and not is_traced(level) and not (level >= 0).all():
        raise ValueError(f"noise is a relative error, so it must be at least 0, not {noise}.")
    given = given_for(batch, plan, init, key, tolerance)._replace(noise=level)  # type: ignore[arg-type]
    mixture = over_batch(_from_cumulant, batch, tensor, given, plan=plan)
    announce(mixture, plan, given.tolerance)
    return mixture
