"""The public estimator from samples."""

from functools import partial
from typing import Literal

from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.announce import announce
from jaxica._src.api.moments import Moments
from jaxica._src.api.options import Method, Refine, make_plan, start_matrix
from jaxica._src.api.routes import identify_counted, identify_planned
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.numerics.precision import float_type
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice


def identify(
    y: ArrayLike | Moments,
    n_sources: int | Literal["auto"],
    *,
    method: Method = "auto",
    refine: Refine = "auto",
    whiten: bool = True,
    solver: SolverChoice = "auto",
    mask: ArrayLike | None = None,
    init: ArrayLike | Mixture | None = None,
    key: Array | None = None,
) -> Mixture:
    """Find the mixing matrix A of `y = A x + noise`, for independent sources and Gaussian noise.

    Args:
        y: `(..., sensors, samples)`, real or complex, or its `Moments`. Leading axes are a batch.
        n_sources: up to `max_sources`. "auto" (outside `jit`) counts them and pads with zero columns.
        method: "phi", "psi" or "gamma" (Algorithms 1 to 3), or "jade" for no more sources than sensors.
        refine: "cumulant" fits the model to the statistics, "likelihood" then learns the sources'
            distributions too, and "auto" is "cumulant" except after JADE.
        whiten: work on whitened samples, which is more accurate and independent of the sensors' units.
        solver: for the joint diagonalization: "jacobi", "optax", an optax optimizer, or "auto".
        mask: `(..., samples)`, true for the samples to use. The others have no effect, even if NaN.
        init: a matrix or `Mixture` to start from, whose order and phase the result keeps.
        key: for random starts. The result is deterministic without one too.

    Returns:
        A `Mixture`. Check its `ok`: inside `jit`, that is the only sign of a failure.
    """
    if isinstance(y, Moments):
        if mask is not None or refine == "likelihood" or isinstance(n_sources, str):
            raise ValueError(
                "mask, refine='likelihood' and n_sources='auto' need the samples, not their Moments."
            )
        x, used, shape, dtype = y, None, y.shape, y.frame.origin.dtype
    else:
        x, used = inputs.samples(y, mask)  # type: ignore[assignment]
        shape, dtype = x.shape[:-1], float_type(x.dtype)  # type: ignore[attr-defined]
    batch, words = shape[:-1], inputs.key_words(key, shape[:-1])
    plan_for = partial(
        make_plan, shape[-1], dtype=dtype, method=method, refine=refine, whiten=whiten, solver=solver
    )
    if isinstance(n_sources, str) and n_sources == "auto":
        if is_traced(x, used, words) or init is not None:
            raise ValueError(
                "n_sources='auto' decides a shape, so it takes no init and works only outside jit and vmap."
            )
        mixture, plan = identify_counted(x, used, words, plan_for, method=method, refine=refine)  # type: ignore[arg-type]
    else:
        plan = plan_for(n_sources)
        mixture = identify_planned(x, used, start_matrix(init, batch, plan), words, plan)
    announce(mixture.status, mixture.rank, plan)
    return mixture
