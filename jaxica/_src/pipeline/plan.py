"""What shapes and options decide before any value is read."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Inexact

from jaxica._src.execution.samples import N_BLOCKS
from jaxica._src.numerics.linalg import nonzero, unit_columns
from jaxica._src.solvers.implicit import DENSE_LIMIT
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.frame import Frame
from jaxica._src.statistics.hermitian import dimension
from jaxica._src.statistics.tiles import tiles_for
from jaxica._src.types import KeyWords, Scalar

_DENSE_SOURCES, _DENSE_ENTRIES = 40, 10**7  # beyond either, the phi system is not formed
TOLERANCE = math.radians(10)  # by default
FEW_SENSORS = 24  # real ones: up to here, the weighted fit takes any R <= J


class Given(NamedTuple):
    """What a caller passes for each mixture, beside its data."""

    init: Inexact[Array, "J R"] | None
    key: KeyWords
    tolerance: Scalar
    noise: Scalar | None = None

    def usable(self, frame: Frame) -> "Given":
        """`init` as unit columns with no derivative, or as zero, a cold start, if it is not finite."""
        if self.init is None:
            return self
        init = jnp.where(jnp.isfinite(self.init).all(), self.init, 0).astype(frame.origin.dtype)
        return self._replace(init=lax.stop_gradient(unit_columns(init / nonzero(jnp.abs(init).max(0)))))


class Plan(NamedTuple):
    n_sensors: int
    n_sources: int
    complex: bool
    method: str
    refine: str | None
    whiten: bool
    solver: SolverChoice
    screen: bool = False
    """Whether gross outliers are set aside."""
    chosen: bool = False
    """Whether the method was left to the library."""
    statistics: str | tuple[int, int] = "cumulant"

    @property
    def timed(self) -> bool:
        """Whether the statistics are the covariances of tiles."""
        return self.statistics != "cumulant"

    @property
    def inverts(self) -> bool:
        """Whether the method looks for an unmixing matrix, which it does in the R principal axes."""
        return self.method in ("jade", "infomax") and not self.timed

    @property
    def n_axes(self) -> int:
        return self.n_sources if self.inverts else self.n_sensors

    @property
    def falls_back(self) -> bool:
        """Whether the cumulant fit in all the sensors may replace the answer. Few sensors keep that cheap."""
        few = 1 < self.n_sensors * (1 + self.complex) <= FEW_SENSORS
        return self.chosen and self.inverts and self.refine is None and few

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


def working_numbers(plan: Plan, n_samples: int) -> int:
    """The floats that one mixture needs at the peak: more than XLA takes, but of that order."""
    n, r, parts = dimension(plan.n_axes, plan.complex), plan.n_sources, 1 + plan.complex
    blocks, rows = 2 * N_BLOCKS * (n_samples > 0), parts * plan.n_sensors
    phi = 0 if plan.matrix_free and not plan.timed else 4 * plan.phi_entries + r**4
    if plan.timed:
        count, size = (
            math.prod(tiles_for(plan.statistics, n_samples, plan.n_sensors, r)),
            rows * (r + plan.n_sensors),
        )
        return (
            8 * rows * n_samples
            + 8 * size**2
            + 4 * count * r * size
            + count * n**2
            + phi * (plan.method == "phi")
        )
    samples = (rows * (5 if plan.refine == "likelihood" else 2) + 4) * n_samples
    fallback = working_numbers(plan._replace(method="phi", refine="cumulant"), 1) if plan.falls_back else 0
    if plan.method == "infomax":
        return samples + fallback + 7 * parts * r * n_samples + 10 * blocks * r * rows + 8 * rows**2
    system = {
        "phi": phi,
        "psi": parts * (plan.n_axes**4 * r**2) + 4 * r**4,
        "gamma": 8 * n * r**2 + (0 if plan.fits else r**4 + n * r**3),
        "jade": 6 * n * r**2,
    }
    normal = 8 * (rows * r) ** 2 * (rows * r <= DENSE_LIMIT)
    return samples + fallback + (16 + blocks) * n**2 + 6 * rows**2 + normal + system[plan.method]
