"""The public estimators: `identify` from samples and `decompose` from a cumulant."""

import dataclasses
from functools import partial
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxica._src import inputs
from jaxica._src.algebra.limits import max_sources
from jaxica._src.assemble import assemble
from jaxica._src.batching.dispatch import is_traced, over_batch
from jaxica._src.batching.groups import by_count
from jaxica._src.batching.tiles import tiled
from jaxica._src.diagnostics.count import count_sources
from jaxica._src.mixture import Mixture
from jaxica._src.moments import Moments, in_parts
from jaxica._src.options import Plan, make_plan
from jaxica._src.precision import as_float, float_type
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.accumulate import Summary, centralize
from jaxica._src.statistics.central import Measured, measure
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.whitening import from_tensor, whiten
from jaxica._src.status import Status, announce

Method = Literal["auto", "phi", "psi", "gamma", "jade"]
Refine = Literal["auto", "cumulant", "likelihood"] | None

_SMALL_MOMENTS = 2500  # numbers


def _measured(n_axes: int, y: Array | Summary, mask: Array | None) -> Measured:
    return (
        tiled(partial(centralize, n_axes), y)
        if isinstance(y, Summary)
        else tiled(partial(measure, n_axes), y, mask)
    )


def _from_measured(plan: Plan, *member: Any) -> Mixture:
    return tiled(lambda measured, init, key: assemble(plan, whiten(measured), init, None, key), *member)


def _from_samples(plan: Plan, *member: Any) -> Mixture:
    def whole(y: Array, mask: Array | None, init: Array | None, key: Array | None) -> Mixture:
        samples = (y, mask) if plan.refine == "likelihood" else ()
        return assemble(plan, whiten(measure(plan.n_axes, y, mask)), init, None, key, *samples)

    return tiled(whole, *member)


def _from_cumulant(plan: Plan, *member: Any) -> Mixture:
    return tiled(lambda c, *rest: assemble(plan, from_tensor(as_float(c)), *rest), *member)


def _start(init: ArrayLike | Mixture | None, batch: tuple[int, ...], plan: Plan) -> inputs.AnyArray | None:
    if init is None:
        return None
    if isinstance(init, Mixture):
        init = jnp.where(init.ok[..., None, None], init.mixing, 0)
    matrix = inputs.numeric(init, "init")
    if jnp.iscomplexobj(matrix) and not plan.complex:
        raise ValueError("init is complex but the data are real.")
    return inputs.spread_over(batch, matrix, (plan.n_sensors, plan.n_sources), "init")


def _identify(y: Any, mask: Any, init: Any, key: Any, plan: Plan) -> Mixture:
    if not isinstance(y, Moments) and plan.refine != "likelihood" and in_parts(y, mask):
        y = Moments.of(y, mask=mask)
    if isinstance(y, Moments):
        batch, y, mask = y.shape[:-1], y.summary, None
    else:
        batch, bulk = y.shape[:-2], dimension(plan.n_axes, plan.complex) ** 2
        if plan.refine == "likelihood" or (bulk > _SMALL_MOMENTS and 16 * bulk > y.shape[-2] * y.shape[-1]):
            return over_batch(_from_samples, plan, batch, y, mask, init, key)
    # In two stages, unless a batch of moments would rival the samples in size. The second takes more members
    # at a time, and is not compiled again for another length.
    measured = over_batch(_measured, plan.n_axes, batch, y, mask)
    return over_batch(_from_measured, plan, batch, measured, init, key)


def _identify_counted(
    y: Any, mask: Any, key: Any, plan_for: Any, method: str, refine: Refine
) -> tuple[Mixture, Plan]:
    limit = max_sources(y.shape[-2], complex=jnp.iscomplexobj(y), method=method)
    counts = np.asarray(count_sources(y, mask=mask))

    def group(n_sources: int, counts: np.ndarray, y: Any, mask: Any, key: Any) -> Mixture:
        mixture = _identify(y, mask, None, key, plan_for(n_sources))
        doubtful = mixture.ok & (counts != n_sources)  # none, or more than can be identified
        changes: dict[str, Any] = {
            "status": jnp.where(doubtful, Status.NOT_DETERMINED.value, mixture.status),
            "method": method,
            "refine": refine,
        }
        empty = {
            name: getattr(mixture, name) * (counts[:, None, None] > 0) for name in ("mixing", "unmixing")
        }
        return dataclasses.replace(
            mixture, autocumulants=mixture.autocumulants * (counts[:, None] > 0), **changes, **empty
        )

    asked = np.clip(counts, 1, limit)
    return by_count(group, asked, counts, y, mask, key), plan_for(int(asked.max(initial=1)))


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
        x, used, shape, dtype = y, None, y.shape, y.summary.frame.origin.dtype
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
        mixture, plan = _identify_counted(x, used, words, plan_for, method, refine)
    else:
        plan = plan_for(n_sources)
        mixture = _identify(x, used, _start(init, batch, plan), words, plan)
    announce(mixture.status, mixture.rank, plan)
    return mixture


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
    plan = make_plan(tensor.shape[-1], n_sources, dtype, method, refine, False, solver)
    level = None if noise is None else inputs.spread_over(batch, inputs.numeric(noise, "noise"), (), "noise")
    if level is not None and not is_traced(level) and not (level >= 0).all():
        raise ValueError(f"noise is a relative error, so it must be at least 0, not {noise}.")
    mixture = over_batch(
        _from_cumulant, plan, batch, tensor, _start(init, batch, plan), level, inputs.key_words(key, batch)
    )
    announce(mixture.status, mixture.rank, plan)
    return mixture
