"""What shapes and options decide before any value is read."""

from typing import NamedTuple

from jaxica._src.solvers.implicit import DENSE_LIMIT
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

    @property
    def weighted(self) -> bool:
        """Whether that fit is weighted, which takes a normal matrix."""
        return self.fits and self.whiten and self.n_axes * self.n_sources * (1 + self.complex) <= DENSE_LIMIT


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
