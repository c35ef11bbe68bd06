"""The words and exit codes of the commands."""

from collections.abc import Iterator
from operator import itemgetter

import jax
import numpy as np

from jaxica._src.pipeline.plan import TOLERANCE
from jaxica._src.result.advice import PROBED, advice_for
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status, Wording

OK, FAILED, DOUBTFUL = 0, 1, 3
_LISTED = 20  # members of a batch that get a line each
WORDS = Wording(
    option=lambda name, value: f"--{name.removeprefix('n_')} {value}",
    skip_missing="pass --skip-missing",
    recount="try another --sources",
    steady_signals="--method auto",
)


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


def statuses(mixture: Mixture, own_advice: str, y: np.ndarray) -> Iterator[str]:
    """A line for each member, or in a long batch for the first that failed, then what to do about them."""
    codes, counts = np.ravel(mixture.status), np.ravel(mixture.n_sources)
    for k in range(len(codes)) if len(codes) <= _LISTED else np.flatnonzero(codes)[:_LISTED]:
        member = f"mixture {k + 1}: " if len(codes) > 1 else ""
        yield f"{member}{counts[k]} source{'s' * int(counts[k] != 1)}, status {Status(codes[k]).name}"
    if len(codes) > _LISTED:
        tally = (f"{n} {Status(code).name}" for code, n in enumerate(np.bincount(codes)) if n)
        yield f"{counts.min()} to {counts.max()} sources, status {', '.join(tally)}"
    for code in np.unique(codes[codes != Status.OK]):
        failed, start = codes == code, y[np.unravel_index(np.argmax(codes == code), y.shape[:-2])][:, :PROBED]
        recording = start, np.isfinite(start).all(0)
        yield own_advice or advice_for(
            Status(code), jax.tree.map(itemgetter(failed), mixture), TOLERANCE, WORDS, recording
        )
