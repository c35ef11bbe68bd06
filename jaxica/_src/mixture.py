"""The result of an identification."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxica._src.status import Status


class Posterior(NamedTuple):
    """What `refine="likelihood"` learnt: `whitener @ (y - mean) = columns @ s + noise`, with `s` following
    `model`, and the mixture's sources are `gain @ s`. It is used where it `improved` on the cumulant fit."""

    whitener: Array
    columns: Array
    model: Any
    gain: Array
    improved: Array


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
        residual: `(...)` the relative misfit of the (whitened) cumulant.
        status: `(...)` a `Status` code.
        rank: `(...)` the number of independent sensors used.
        posterior: the source distributions that `refine="likelihood"` learnt, or `None`.
        method, refine, whiten: the options as resolved.
    """

    mixing: Array
    autocumulants: Array
    scale: Array
    mean: Array
    unmixing: Array
    residual: Array
    status: Array
    rank: Array
    posterior: Posterior | None
    method: str = dataclasses.field(metadata={"static": True})
    refine: str | None = dataclasses.field(metadata={"static": True})
    whiten: bool = dataclasses.field(metadata={"static": True})

    @property
    def ok(self) -> Array:
        """True where the answer can be used."""
        return self.status == Status.OK.value

    def __repr__(self) -> str:
        shape = getattr(self.mixing, "shape", self.mixing)
        text = f"Mixture(mixing={shape}, method={self.method!r}, refine={self.refine!r}"
        if isinstance(self.status, jax.Array | np.ndarray) and not isinstance(self.status, jax.core.Tracer):
            codes, counts = np.unique(np.asarray(self.status), return_counts=True)
            tally = ", ".join(f"{n} {Status(code).name}" for code, n in zip(codes, counts, strict=True))
            text += f", status: {tally or 'empty'}"
        return text + ")"
