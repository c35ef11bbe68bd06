"""What to do about mixtures that have failed, from what their own fields show."""

import numpy as np

from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status, Wording, advice

WRONG_MODEL = 4  # a misfit of this many times chance has doubled the errors


def advice_for(status: Status, failed: Mixture, tolerance: float, words: Wording) -> str:
    """`failed` holds, on the host, the members that have this `status`."""
    if status not in (Status.NOT_DETERMINED, Status.MORE_SOURCES):
        return advice(status, words)
    errors = failed.errors[np.arange(failed.errors.shape[-1]) < failed.n_sources[..., None]]
    tally = (
        f"{(errors < tolerance).sum()} of the {errors.size} columns are determined to "
        f"{np.degrees(tolerance):.3g} degrees, and `errors` says which. "
    )
    if status == Status.MORE_SOURCES or not errors.size:
        return tally + advice(status, words)
    if not failed.deviations.any() and failed.mixing.any():
        return tally + "The cumulant has too much noise for them, or another number of sources."
    if np.median(failed.misfit) > WRONG_MODEL and failed.method == "jade":
        return tally + f"Noise or a further source biases JADE: try {words.option('method', 'phi')}."
    if np.median(failed.misfit) > WRONG_MODEL:
        return (
            tally
            + (
                f"The data do not fit so few independent sources: there may be more ({words.recount}), or "
                "their levels may change together."
            )
            + (
                f" If the cause is noise, try {words.option('method', 'phi')}."
                if failed.method == "infomax"
                else ""
            )
        )
    if np.median(errors[errors >= tolerance]) > np.pi / 4:
        return tally + (
            "The others have no estimate: their sources are Gaussian, absent, a slow drift, or too faint "
            f"for so few samples. Ask for fewer ({words.recount})."
        )
    more = (np.median(failed.errors.max(-1)) / tolerance) ** 2
    return tally + f"The others need a longer recording, typically {max(more, 1.1):.2g} times as long."
