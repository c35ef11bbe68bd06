"""The words and exit codes of the commands."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxica._src.mixture import Mixture
from jaxica._src.status import Status

OK, FAILED, DOUBTFUL = 0, 1, 3
_LISTED = 20  # members of a batch that get a line each
_OPTIONS = {
    "n_sources=": "--sources ",
    "jaxica.identify": "--method auto",
    "mask them out": "pass --skip-missing",
    "see count_sources": "try another --sources",
}


def device() -> str:
    first = jax.devices()[0]
    return (
        first.platform if first.platform == first.device_kind else f"{first.platform} ({first.device_kind})"
    )


def one_line(error: Exception) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return " ".join(text.split())


def remedy(advice: str) -> str:
    """The library's advice, in terms of the commands' options."""
    for python, option in _OPTIONS.items():
        advice = advice.replace(python, option)
    return advice


def source_counts(mixture: Mixture) -> np.ndarray:
    """The columns of each member that are not padding."""
    return np.asarray(mixture.mixing).any(-2).sum(-1)


def statuses(mixture: Mixture, advice: str) -> Iterator[str]:
    """A line for each member, or in a long batch for the first that failed, then what to do about them."""
    codes, counts = np.ravel(mixture.status), source_counts(mixture).ravel()
    for k in range(len(codes)) if len(codes) <= _LISTED else np.flatnonzero(codes)[:_LISTED]:
        member = f"mixture {k + 1}: " if len(codes) > 1 else ""
        yield f"{member}{counts[k]} source{'s' * int(counts[k] != 1)}, status {Status(codes[k]).name}"
    if len(codes) > _LISTED:
        tally = (f"{n} {Status(code).name}" for code, n in enumerate(np.bincount(codes)) if n)
        yield f"{counts.min()} to {counts.max()} sources, status {', '.join(tally)}"
    for code in np.unique(codes[codes != Status.OK]):
        yield remedy(advice or Status(code).advice)
