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
from jaxica._src.likelihood.posterior import SourceModel
from jaxica._src.result.status import Status


class Posterior(NamedTuple):
    """What `refine="likelihood"` learnt: `whitener @ (y - mean) = columns @ s + noise`, with `s` following
    `model`, and the mixture's sources are `gain @ s`. It is used where it `improved` on the cumulant fit."""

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
        autocumulants: `(..., R)` each source's fourth cumulant for those columns, in units of `scale**4`.
        scale: `(...)` the root mean square of the centred samples.
        mean: `(..., J)`.
        unmixing: `(..., R, J)` the best linear estimate of the sources is `unmixing @ (y - mean)`.
        deviations: `(..., R)` the standard deviations of those estimates.
        residual: `(...)` the relative misfit of the (whitened) cumulant.
        status: `(...)` a `Status` code.
        rank: `(...)` the number of independent sensors used.
        n_sources: `(...)` the number of columns that are not padding.
        posterior: the source distributions that `refine="likelihood"` learnt, or `None`.
        method, refine, whiten: the options as resolved.
    """

    mixing: Inexact[Array, "... J R"]
    autocumulants: Float[Array, "... R"]
    scale: Float[Array, "..."]
    mean: Inexact[Array, "... J"]
    unmixing: Inexact[Array, "... R J"]
    deviations: Float[Array, "... R"]
    residual: Float[Array, "..."]
    status: Int[Array, "..."]
    rank: Int[Array, "..."]
    n_sources: Int[Array, "..."]
    posterior: Posterior | None
    method: str = dataclasses.field(metadata={"static": True})
    refine: str | None = dataclasses.field(metadata={"static": True})
    whiten: bool = dataclasses.field(metadata={"static": True})

    @property
    def ok(self) -> Array:
        """True where the answer can be used."""
        return self.status == Status.OK.value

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


def added_since_version_1(stored: Mapping) -> dict[str, np.ndarray]:
    """The fields that a result of format version 1 lacks. What cannot be known is zero."""
    mixing = np.asarray(stored["mixing"])
    present = mixing.any(-2).sum(-1, dtype=np.int32)
    failed = 0 if stored["method"] == "auto" else mixing.shape[-1]
    return {
        "deviations": np.zeros_like(stored["autocumulants"]),
        "n_sources": np.where(present > 0, present, np.int32(failed)),
    }


exportable(Mixture, Posterior, SourceModel)
