"""From a call's options to its plan, or to the reason for refusing it."""

__lazy_modules__ = ["optax"]

import math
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
from jaxica._src.execution.threads import n_workers
from jaxica._src.pipeline.plan import Given, Plan, working_numbers
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.tiles import Tiles
from jaxica._src.types import AnyArray

type Method = Literal["auto", "phi", "psi", "gamma", "jade", "infomax"]
type Refine = Literal["auto", "cumulant", "likelihood"] | None
type Kind = Literal["cumulant", "spectra", "envelopes"] | Tiles


def check_solver(solver: SolverChoice) -> None:
    if solver not in ("auto", "jacobi", "optax") and not isinstance(solver, optax.GradientTransformation):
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


def check_statistics(statistics: Kind, n_samples: int, n_sensors: int, least: int) -> None:
    """A recording of this size must hold at `least` so many tiles."""
    counts: tuple = statistics if isinstance(statistics, tuple) else ()
    if len(counts) == 2 and all(isinstance(n, int | np.integer) and n > 0 for n in counts):
        if math.prod(counts) < least:
            raise ValueError(f"{statistics} are too few tiles: at least {least} are needed.")
        least = math.prod(counts)
    elif not isinstance(statistics, str) or statistics not in ("cumulant", "spectra", "envelopes"):
        raise ValueError(
            f"Unknown statistics {statistics!r}: choose 'cumulant', 'spectra', 'envelopes', or "
            "Tiles(stretches, bands) of positive integers."
        )
    if statistics != "cumulant" and n_samples < 2 * n_sensors * least:
        raise ValueError(
            f"statistics={statistics!r} needs {2 * n_sensors * least} samples, or {2 * n_sensors} for each "
            f"of {least} tiles, not {n_samples}."
        )


def _timed_method(method: str, n_sensors: int, n_sources: int, complex: bool) -> str:
    if method not in ("auto", "phi", "jade"):
        raise ValueError(f"Time structure takes method='auto', 'phi' or 'jade', not {method!r}.")
    method = method if method != "auto" else "phi" if n_sources > n_sensors else "jade"
    if n_sources > (limit := max_sources(n_sensors, complex=complex, method=method)):
        raise ValueError(
            f"From the time structure of {n_sensors} sensors, method={method!r} identifies at most {limit} "
            f"sources, not {n_sources}."
        )
    return method


def check_n_sources(n_sources: int) -> int:
    if isinstance(n_sources, bool) or not hasattr(n_sources, "__index__") or operator.index(n_sources) < 1:
        raise ValueError(f"n_sources must be a positive integer (static under jit), not {n_sources!r}.")
    return operator.index(n_sources)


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
    n_members: int = 1,
    from_moments: bool = False,
    statistics: Kind = "cumulant",
) -> Plan:
    """`n_samples` is 0 for a given cumulant."""
    complex, n_sources = dtype.kind == "c", check_n_sources(n_sources)
    check_statistics(statistics, n_samples, n_sensors, n_sources if n_sources > n_sensors else 4)
    statistics = statistics if isinstance(statistics, str) else Tiles(*map(int, statistics))
    if statistics != "cumulant":
        if refine not in (None, "auto") or not whiten:
            raise ValueError(f"statistics={statistics!r} has its own fit, so it takes no refine or whiten.")
        method, refine = _timed_method(method, n_sensors, n_sources, complex), None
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
    plan = Plan(
        n_sensors, n_sources, complex, method, refine, bool(whiten), solver, screen, chosen, statistics
    )
    require_memory(
        min(n_members, n_workers()) * working_numbers(plan, n_samples) * dtype.itemsize // (1 + complex),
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
