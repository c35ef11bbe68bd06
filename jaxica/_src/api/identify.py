"""The public estimator from samples."""

import math
from functools import partial
from typing import Literal

from jax import Array
from jax.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.announce import announce
from jaxica._src.api.counted_route import identify_counted
from jaxica._src.api.moments import Moments
from jaxica._src.api.options import Kind, Method, Refine, given_for, make_plan
from jaxica._src.api.routes import identify_planned, read_in_parts
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.numerics.precision import float_type
from jaxica._src.pipeline.plan import TOLERANCE
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice


def identify(
    y: ArrayLike | Moments,
    n_sources: int | Literal["auto"],
    *,
    statistics: Kind = "cumulant",
    method: Method = "auto",
    refine: Refine = "auto",
    whiten: bool = True,
    solver: SolverChoice = "auto",
    mask: ArrayLike | None = None,
    init: ArrayLike | Mixture | None = None,
    key: Array | None = None,
    tolerance: ArrayLike = TOLERANCE,
    outliers: Literal["auto"] | None = "auto",
) -> Mixture:
    """Find the mixing matrix A of `y = A x + noise`, for independent sources and Gaussian noise.

    Args:
        y: `(..., sensors, samples)`, real or complex, or its `Moments`. Leading axes are a batch.
        n_sources: up to `max_sources`. "auto" (outside `jit`) counts them and pads with zero columns.
        statistics: "spectra" is for sources that differ in spectrum, "envelopes" in how their loudness
            changes, and `Tiles` in both. They may then be Gaussian.
        method: "phi", "psi" or "gamma" (Algorithms 1 to 3), or for no more sources than sensors
            "infomax" or "jade". "auto" then takes the cumulant fit wherever noise biases "infomax".
        refine: "cumulant" fits the model to the statistics, "likelihood" then learns the sources'
            distributions too, and "auto" is "cumulant" after Algorithms 1 to 3.
        whiten: work on whitened samples, which is more accurate and independent of the sensors' units.
        solver: for the joint diagonalization: "jacobi", "optax", an optax optimizer, or "auto".
        mask: `(..., samples)`, true for the samples to use. The others have no effect, even if NaN.
        init: a matrix or `Mixture` to start from, whose order and phase the result keeps.
        key: for random starts. The result is deterministic without one too.
        tolerance: in radians. `ok` needs every column's error under it.
        outliers: "auto" sets gross ones aside. `None` keeps every sample, as does `whiten=False`.

    Returns:
        A `Mixture`. Check its `ok`: inside `jit`, that is the only sign of a failure.
    """
    if isinstance(y, Moments):
        if (
            mask is not None
            or refine == "likelihood"
            or isinstance(n_sources, str)
            or statistics != "cumulant"
        ):
            raise ValueError(
                "mask, time structure, refine='likelihood' and n_sources='auto' need the samples, "
                "not their Moments."
            )
        x, used, dtype = y, None, y.dtype
        (*batch, n_sensors), n_samples, from_moments = y.shape, 1, True
    else:
        x, used = inputs.samples(y, mask)  # type: ignore[assignment]
        (*batch, n_sensors, n_samples), dtype = x.shape, float_type(x.dtype)  # type: ignore[attr-defined]
        reads = method == "infomax" or refine == "likelihood" or statistics != "cumulant"
        from_moments = not reads and read_in_parts(x, used)  # type: ignore[arg-type]
    plan_for = partial(
        make_plan,
        n_sensors,
        dtype=dtype,
        method=method,
        refine=refine,
        whiten=whiten,
        solver=solver,
        outliers=outliers,
        n_samples=1 if from_moments else n_samples,
        n_members=math.prod(batch),
        from_moments=from_moments,
        statistics=statistics,
    )
    counting = isinstance(n_sources, str) and n_sources == "auto"
    plan = plan_for(1 if counting else n_sources)  # type: ignore[arg-type]
    if counting and (is_traced(x, used, key, tolerance) or init is not None):
        raise ValueError(
            "n_sources='auto' decides a shape, so it takes no init and works only outside jit and vmap."
        )
    given = given_for(tuple(batch), plan, init, key, tolerance)
    if counting:
        mixture, plan = identify_counted(x, used, given, plan_for, method=method, refine=refine)  # type: ignore[arg-type]
    else:
        mixture = identify_planned(x, used, given, plan)
    announce(mixture, plan, given.tolerance, None if isinstance(x, Moments) else (x, used))
    return mixture
