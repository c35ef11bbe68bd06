"""The public estimator from a given cumulant."""

from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.announce import announce
from jaxica._src.api.options import Method, Refine, make_plan, start_matrix
from jaxica._src.execution.dispatch import is_traced, over_batch
from jaxica._src.numerics.precision import as_float, float_type
from jaxica._src.pipeline.assemble import assemble
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.central import from_tensor
from jaxica._src.types import KeyWords, Scalar


def _from_cumulant(
    c: Array, init: Array | None, noise: Scalar | None, key: KeyWords, *, plan: Plan
) -> Mixture:
    return assemble(plan, from_tensor(as_float(c)), init=init, key=key, noise=noise)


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
    start, words = start_matrix(init, batch, plan), inputs.key_words(key, batch)
    mixture = over_batch(_from_cumulant, batch, tensor, start, level, words, plan=plan)
    announce(mixture.status, mixture.rank, plan)
    return mixture
