"""From a call's options to its plan, or to the reason for refusing it."""

import operator
from typing import Literal

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxica._src.algebra.limits import max_sources
from jaxica._src.api import inputs
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.execution.memory import require_memory
from jaxica._src.pipeline.plan import Given, Plan, working_numbers
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.types import AnyArray

Method = Literal["auto", "phi", "psi", "gamma", "jade", "infomax"]
Refine = Literal["auto", "cumulant", "likelihood"] | None


def check_solver(solver: SolverChoice) -> None:
    if not isinstance(solver, optax.GradientTransformation) and solver not in ("auto", "jacobi", "optax"):
        raise ValueError(
            f"Unknown solver {solver!r}: choose 'auto', 'jacobi', 'optax' or an optax optimizer."
        )


def _check_count(n_sensors: int, n_sources: int, complex: bool, method: str) -> None:
    limit, unique = (max_sources(n_sensors, complex=complex, method=m) for m in (method, "auto"))
    if n_sources <= limit:
        return
    sizes = f"{n_sources} sources from {n_sensors} {'complex' if complex else 'real'} sensors"
    if n_sources <= unique:
        raise ValueError(
            f"Too many for method={method!r}: {sizes}, where its limit is {limit}. "
            f"Use method='auto' or 'gamma', which take up to {unique}."
        )
    needed = next(j for j in range(n_sensors, n_sources + 1) if max_sources(j, complex=complex) >= n_sources)
    raise ValueError(
        f"Cannot identify {sizes}: the cumulant has a unique decomposition only up to {unique}"
        + (f", and the limit of method={method!r} is {limit}" if limit < unique else "")
        + f". Ask for fewer sources or use at least {needed} sensors."
        + ("" if complex else " For sound, jaxica.audio.separate takes more sources.")
    )


def make_plan(
    n_sensors: int,
    n_sources: int,
    dtype: np.dtype,
    *,
    method: str,
    refine: str | None,
    whiten: bool,
    solver: SolverChoice,
    outliers: str | None = None,
    n_samples: int = 0,
    from_moments: bool = False,
) -> Plan:
    """`n_samples` is 0 for a given cumulant."""
    complex = dtype.kind == "c"
    if isinstance(n_sources, bool) or not hasattr(n_sources, "__index__") or operator.index(n_sources) < 1:
        raise ValueError(f"n_sources must be a positive integer (static under jit), not {n_sources!r}.")
    n_sources = operator.index(n_sources)
    if refine not in (None, "auto", "cumulant", "likelihood"):
        raise ValueError(f"Unknown refine {refine!r}: choose None, 'auto', 'cumulant' or 'likelihood'.")
    check_solver(solver)
    _check_count(n_sensors, n_sources, complex, method)
    if outliers not in ("auto", None):
        raise ValueError(f"Unknown outliers {outliers!r}: choose 'auto', or None to keep every sample.")
    if method in ("jade", "infomax") and not whiten:
        raise ValueError(
            f"method={method!r} needs whitened samples: use identify with whiten=True, or method='phi'."
        )
    if method == "infomax" and from_moments:
        raise ValueError("method='infomax' needs the samples, not their Moments: use method='auto'.")
    if method == "infomax" and refine not in (None, "auto"):
        raise ValueError(f"method='infomax' takes no refine={refine!r}: use method='auto' with it.")
    chosen = method == "auto"
    if chosen and whiten and n_sources <= n_sensors:
        method = "infomax" if refine in (None, "auto") and not from_moments else "jade"
    elif chosen:
        method = "phi" if n_sources <= max_sources(n_sensors, complex=complex, method="phi") else "gamma"
    if refine == "auto":
        refine = None if method in ("jade", "infomax") else "cumulant"
    screen = bool(whiten and outliers)
    plan = Plan(n_sensors, n_sources, complex, method, refine, bool(whiten), solver, screen, chosen)
    require_memory(
        working_numbers(plan, n_samples) * dtype.itemsize // (1 + complex),
        f"method={method!r} with {n_sensors} sensors and {n_sources} sources",
        "Use fewer sensors, sources or samples. For no more sources than sensors, method='infomax' forms no "
        "cumulant, and beyond, 'phi' needs less than 'psi' or 'gamma'.",
    )
    return plan


def _start_matrix(init: ArrayLike | Mixture, batch: tuple[int, ...], plan: Plan) -> AnyArray:
    matrix = inputs.numeric(init.track if isinstance(init, Mixture) else init, "init")
    if jnp.iscomplexobj(matrix) and not plan.complex:
        raise ValueError("init is complex but the data are real.")
    return inputs.broadcast(batch, matrix, (plan.n_sensors, plan.n_sources), "init")


def given_for(
    batch: tuple[int, ...],
    plan: Plan,
    init: ArrayLike | Mixture | None,
    key: Array | None,
    tolerance: ArrayLike,
) -> Given:
    angle = inputs.broadcast(batch, inputs.numeric(tolerance, "tolerance"), (), "tolerance")
    if (
        not is_traced(angle)
        and not ((np.asarray(angle) > 0) & (np.asarray(angle) <= np.float32(np.pi / 2))).all()
    ):
        raise ValueError(f"tolerance is an angle in radians, over 0 and up to pi / 2, not {tolerance}.")
    start = None if init is None else _start_matrix(init, batch, plan)
    return Given(start, inputs.key_words(key, batch), angle)  # type: ignore[arg-type]
