"""Saying, outside `jit`, that mixtures have failed."""

import warnings

import jax
import numpy as np

from jaxica._src.algebra.limits import max_sources
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.pipeline.plan import Plan
from jaxica._src.result.status import IdentificationWarning, Status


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
    return np.concatenate([np.ravel(shard.data) for shard in x.addressable_shards])


def announce(status: jax.Array, rank: jax.Array | None = None, plan: Plan | None = None) -> None:
    """Raise for a single mixture of unusable input, and give one warning for any other failure."""
    if is_traced(status) or not (codes := _local(status)).any():
        return
    causes = []
    for cause in map(Status, np.unique(codes[codes != Status.OK])):
        advice, hit = cause.advice, codes == cause
        if cause == Status.TOO_LITTLE_RANK and rank is not None and plan is not None:
            advice += _rank_advice(int(_local(rank)[hit].min()), plan)
        if codes.ndim == 0 and cause in (Status.NOT_FINITE, Status.TOO_LITTLE_RANK):
            raise ValueError(advice)
        causes.append(f"{hit.sum()} of {codes.size} failed with {cause.name}. {advice}")
    warnings.warn(" ".join(causes), IdentificationWarning, stacklevel=3)
