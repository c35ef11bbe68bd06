"""Saying, outside `jit`, that mixtures have failed."""

import warnings
from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from jaxica._src.algebra.limits import max_sources
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.advice import PROBED, advice_for
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import PYTHON, IdentificationWarning, Status
from jaxica._src.types import AnyArray


def _rank_advice(rank: int, plan: Plan) -> str:
    if rank == 0:
        return " The usable rank is 0: nothing varies."
    most = max_sources(rank, complex=plan.complex, method=plan.method)
    advice = f" The usable rank is {rank}: ask for at most n_sources={most}"
    for method in "phi", "gamma":
        if plan.n_sources <= max_sources(rank, complex=plan.complex, method=method):
            return f"{advice}, or for method={method!r}."
    return advice + "."


def _local(x: jax.Array) -> np.ndarray:
    """The members that this process holds."""
    if x.is_fully_addressable or x.is_fully_replicated:
        return np.asarray(x)
    return np.concatenate([np.asarray(shard.data) for shard in x.addressable_shards])


def warn(message: str) -> None:
    """At the line that called the public function."""
    warnings.warn(message, IdentificationWarning, stacklevel=4)


def _announce(codes: np.ndarray, explain: Callable[[Status, np.ndarray], str]) -> str:
    causes = []
    for cause in map(Status, np.unique(codes[codes != Status.OK])):
        advice, hit = explain(cause, codes == cause), codes == cause
        if codes.ndim == 0 and cause in (Status.NOT_FINITE, Status.TOO_LITTLE_RANK):
            raise ValueError(advice)
        causes.append(f"{hit.sum()} of {codes.size} failed with {cause.name}. {advice}")
    return " ".join(causes)


def announce(
    mixture: Mixture, plan: Plan, tolerance: AnyArray, samples: tuple[AnyArray, AnyArray | None] | None = None
) -> None:
    """Raise for a single mixture of unusable input, and give one warning for any other failure."""
    if is_traced(mixture.status) or not _local(mixture.status).any():
        return
    # Under `grad` alone the status is known, and the rest is too once it has lost its derivative.
    mixture, samples = jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, (mixture, samples))
    if is_traced(mixture, samples):
        return
    own = jax.tree.map(_local, mixture)

    def explain(cause: Status, hit: np.ndarray) -> str:
        if cause == Status.TOO_LITTLE_RANK:
            return cause.advice + _rank_advice(int(own.rank[hit].min()), plan)
        first = np.unravel_index(hit.argmax(), hit.shape)
        whole = samples is not None and getattr(samples[0], "is_fully_addressable", True)
        recording = (
            jax.tree.map(lambda x: np.asarray(x[(*first, ..., slice(PROBED))]), samples) if whole else None
        )
        failed = jax.tree.map(lambda x: x[hit], own)
        return advice_for(cause, failed, float(np.max(tolerance)), PYTHON, recording)

    warn(_announce(np.asarray(own.status), explain))


def announce_bases(status: jax.Array) -> None:
    """The same for joint diagonalizations."""
    undetermined = "The matrices leave the basis free: they are zero or noise, or two diagonals vary alike."
    if not is_traced(status) and (codes := _local(status)).any():
        warn(
            _announce(
                codes, lambda cause, _: undetermined if cause == Status.NOT_DETERMINED else cause.advice
            )
        )
