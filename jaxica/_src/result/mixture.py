"""The result of an identification."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int

from jaxica._src.execution.dispatch import is_traced
from jaxica._src.execution.export import exportable
from jaxica._src.likelihood.model import SourceModel
from jaxica._src.result.status import Status


class Posterior(NamedTuple):
    """What `refine="likelihood"` learnt: `whitener @ (y - mean) = columns @ s + noise`, with `s` following
    `model`, and the mixture's sources are `gain @ s`. It is used where it `improved` on a steady mixture."""

    whitener: Inexact[Array, "... axes J"]
    columns: Inexact[Array, "... axes R"]
    model: SourceModel
    gain: Inexact[Array, "... R R"]
    improved: Bool[Array, "..."]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Mixture:
    """Identified mixtures: an immutable pytree whose leading axes are the batch's.

    Attributes:
        mixing: `(..., J, R)` unit columns in the sensors' coordinates, the most kurtic first.
        errors: `(..., R)` each column's root-mean-square error in radians, or a right angle if unknown.
        autocumulants: `(..., R)` each source's fourth cumulant for those columns, in units of `scale**4`.
        scale: `(...)` the root mean square of the centred samples.
        mean: `(..., J)`.
        unmixing: `(..., R, J)` the best linear estimate of the sources is `unmixing @ (y - mean)`.
        deviations: `(..., R)` the standard deviations of those estimates.
        residual: `(...)` the relative misfit of the (whitened) cumulant.
        misfit: `(...)` how many times chance the squared departure from the model is, and at least 1.
        status: `(...)` a `Status` code.
        rank: `(...)` the number of independent sensors used.
        n_sources: `(...)` the number of columns that are not padding.
        outliers: `(...)` the number of samples that were set aside.
        estimator: `(...)` an `Estimator` code.
        track: `(..., J, R)` what `init` takes: `mixing`, but with the last start's columns where it failed.
        posterior: the source distributions that `refine="likelihood"` learnt, or `None`.
        noise: `(..., J, J)` after time structure, L for the covariance `L L^H` that all the tiles share.
        method, refine, whiten, statistics: the options as resolved.
    """

    mixing: Inexact[Array, "... J R"]
    errors: Float[Array, "... R"]
    autocumulants: Float[Array, "... R"]
    scale: Float[Array, "..."]
    mean: Inexact[Array, "... J"]
    unmixing: Inexact[Array, "... R J"]
    deviations: Float[Array, "... R"]
    residual: Float[Array, "..."]
    misfit: Float[Array, "..."]
    status: Int[Array, "..."]
    rank: Int[Array, "..."]
    n_sources: Int[Array, "..."]
    outliers: Int[Array, "..."]
    estimator: Int[Array, "..."]
    track: Inexact[Array, "... J R"]
    posterior: Posterior | None
    method: str = dataclasses.field(metadata={"static": True})
    refine: str | None = dataclasses.field(metadata={"static": True})
    whiten: bool = dataclasses.field(metadata={"static": True})
    noise: Inexact[Array, "... J J"] | None = None
    statistics: str | tuple[int, int] = dataclasses.field(default="cumulant", metadata={"static": True})

    @property
    def ok(self) -> Array:
        """True where the answer can be used."""
        return self.status == Status.OK.value

    @property
    def linear(self) -> bool:
        """Whether `separate` is the product with `unmixing`."""
        return self.posterior is None and self.noise is None

    def __setstate__(self, state: dict) -> None:
        self.__dict__.update(added_since_version_1(state) | state)

    def __repr__(self) -> str:
        shape = getattr(self.mixing, "shape", self.mixing)
        text = f"Mixture(mixing={shape}, method={self.method!r}, refine={self.refine!r}"
        if isinstance(self.status, jax.Array | np.ndarray) and not is_traced(self.status):
            codes, counts = np.unique(np.asarray(self.status), return_counts=True)
            tally = ", ".join(f"{n} {Status(code).name}" for code, n in zip(codes, counts, strict=True))
            text += f", status: {tally or 'empty'}"
        return text + ")"


def with_padding_unknown(mixture: Mixture) -> Mixture:
    """On the host: the zero columns that pad a member have no estimate."""
    padding = np.arange(mixture.errors.shape[-1]) >= np.asarray(mixture.n_sources)[..., None]
    return dataclasses.replace(mixture, errors=np.where(padding, np.pi / 2, mixture.errors))  # type: ignore[arg-type]


def added_since_version_1(stored: Mapping) -> dict[str, np.ndarray]:
    """The fields that a result of format version 1 lacks. What cannot be known is zero, or a right angle."""
    mixing = np.asarray(stored["mixing"])
    present = mixing.any(-2).sum(-1, dtype=np.int32)
    failed = 0 if stored["method"] == "auto" else mixing.shape[-1]
    return {
        "errors": np.full_like(stored["autocumulants"], np.pi / 2),
        "misfit": np.ones_like(stored["residual"]),
        "outliers": np.zeros_like(present),
        "estimator": np.zeros_like(present),
        "track": mixing,
        "deviations": np.zeros_like(stored["autocumulants"]),
        "n_sources": np.where(present > 0, present, np.int32(failed)),
    }


exportable(Mixture, Posterior, SourceModel)
