"""What shapes and options decide before any value is read: the plan of a call, or the reason to refuse it."""

import operator
from typing import Any, NamedTuple

import optax

from jaxica._src.algebra.limits import max_sources
from jaxica._src.batching.memory import require_memory
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.hermitian import dimension

_DENSE_SOURCES, _DENSE_ENTRIES = 40, 10**7  # beyond either, the phi system is not formed


class Plan(NamedTuple):
    n_sensors: int
    n_sources: int
    complex: bool
    method: str
    refine: str | None
    whiten: bool
    solver: SolverChoice

    @property
    def n_axes(self) -> int:
        """JADE works in the R principal axes; the other methods need them all."""
        return self.n_sources if self.method == "jade" else self.n_sensors

    @property
    def phi_entries(self) -> int:
        return dimension(dimension(self.n_axes - 1, False), self.complex) * dimension(self.n_sources, False)

    @property
    def matrix_free(self) -> bool:
        return self.method == "phi" and (self.n_sources > _DENSE_SOURCES or self.phi_entries > _DENSE_ENTRIES)

    @property
    def fits(self) -> bool:
        """Whether the model is fitted to the cumulant: on request, or where the algebra is only a start."""
        asked = self.refine == "cumulant" or (self.refine == "likelihood" and self.method != "jade")
        return asked or self.matrix_free or self.n_sources > dimension(self.n_axes, self.complex)


def check_solver(solver: Any) -> None:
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


def working_numbers(plan: Plan) -> int:
    """Roughly how many floats one mixture needs at the peak."""
    n, r = dimension(plan.n_axes, plan.complex), plan.n_sources
    system = {
        "phi": 0 if plan.matrix_free else 4 * plan.phi_entries + r**4,
        "psi": (1 + plan.complex) * (plan.n_axes**4 * r**2) + 4 * r**4,
        "gamma": 6 * n * r**2 + (0 if plan.fits else r**4 + n * r**3),
        "jade": 6 * n * r**2,
    }
    return 16 * n**2 + 6 * plan.n_sensors**2 + system[plan.method]


def make_plan(
    n_sensors: int, n_sources: Any, dtype: Any, method: str, refine: str | None, whiten: bool, solver: Any
) -> Plan:
    complex = dtype.kind == "c"
    if isinstance(n_sources, bool) or not hasattr(n_sources, "__index__") or operator.index(n_sources) < 1:
        raise ValueError(f"n_sources must be a positive integer (static under jit), not {n_sources!r}.")
    n_sources = operator.index(n_sources)
    if refine not in (None, "auto", "cumulant", "likelihood"):
        raise ValueError(f"Unknown refine {refine!r}: choose None, 'auto', 'cumulant' or 'likelihood'.")
    check_solver(solver)
    _check_count(n_sensors, n_sources, complex, method)
    if method == "jade" and not whiten:
        raise ValueError(
            "method='jade' needs whitened samples: use identify with whiten=True, or method='phi'."
        )
    if method == "auto":
        algebraic = n_sources <= max_sources(n_sensors, complex=complex, method="phi")
        method = "jade" if whiten and n_sources <= n_sensors else "phi" if algebraic else "gamma"
    if refine == "auto":
        refine = None if method == "jade" else "cumulant"
    plan = Plan(n_sensors, n_sources, complex, method, refine, bool(whiten), solver)
    require_memory(
        working_numbers(plan) * dtype.itemsize // (1 + complex),
        f"method={method!r} with {n_sensors} sensors and {n_sources} sources",
        "Use fewer sensors or sources: method='jade' works in only n_sources principal axes, "
        "and 'phi' needs less than 'psi' or 'gamma'.",
    )
    return plan
