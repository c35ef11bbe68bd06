"""What to do about mixtures that have failed, from what their own fields show."""

import numpy as np

from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status, Wording, advice
from jaxica._src.types import AnyArray
from jaxica._src.uncertainty.blocks import SIGNIFICANT

WRONG_MODEL = 4  # a misfit of this many times chance has doubled the errors
PROBED, _SENSORS, _TILES = 2**15, 16, 64  # what is searched for time structure


def _time_structure(y: np.ndarray, mask: np.ndarray | None) -> str | None:
    """The statistics, if any, in which the two halves of each tile depart alike from the mean covariance's
    shape. Chance gives their agreement a mean of zero, whatever the tails."""
    y = np.asarray(y[:_SENSORS] if mask is None else y[:_SENSORS, mask], np.result_type(y, float))
    if y.shape[1] < 8 * _TILES or not np.isfinite(y).all():
        return None
    # A long product in BLAS would wake its threads, which then spin through the caller's next call.
    y = y - y.mean(1, keepdims=True)
    y /= y.std(1, keepdims=True) + 1e-300
    values, axes = np.linalg.eigh(np.einsum("it,jt->ij", y, y.conj()))
    z = np.einsum("ij,it->jt", axes.conj() / np.sqrt(np.abs(values) + 1e-6), y)
    for name, x in ("spectra", np.fft.fft(z) if np.iscomplexobj(z) else np.fft.rfft(z)), ("envelopes", z):
        x = (
            x[:, : x.shape[1] // (2 * _TILES) * 2 * _TILES]
            .reshape(len(x), _TILES, 2, -1)
            .transpose(2, 1, 0, 3)
        )
        shapes = x @ x.conj().mT / (np.sum(np.abs(x) ** 2, (2, 3), keepdims=True) + 1e-300)
        first, second = shapes - shapes.mean(1, keepdims=True)
        agreement = (first * second.conj()).real.sum((1, 2))
        if agreement.sum() > SIGNIFICANT * np.linalg.norm(agreement):
            return name
    return None


def _cause(failed: Mixture, errors: AnyArray, tolerance: float, words: Wording) -> str:
    phi, timed = words.option("method", "phi"), failed.statistics != "cumulant"
    if not failed.deviations.any() and failed.mixing.any():
        return "The cumulant has too much noise for them, or another number of sources."
    if np.median(failed.misfit) > WRONG_MODEL and failed.method == "jade" and not timed:
        return f"Noise or a further source biases JADE: try {phi}."
    if np.median(failed.misfit) > WRONG_MODEL:
        other = "the noise may not be steady and white" if timed else "their levels may change together"
        noise = f" If the cause is noise, try {phi}." * (failed.method == "infomax")
        more = f"there may be more ({words.recount})"
        return f"The data do not fit so few independent sources: {more}, or {other}.{noise}"
    if np.median(errors[errors >= tolerance]) > np.pi / 4:
        kind = "alike in every tile, absent" if timed else "Gaussian, absent, a slow drift"
        return (
            f"The others have no estimate: their sources are {kind}, or too faint for so few samples. "
            f"Ask for fewer ({words.recount}), or filter out any drift."
        )
    times = (np.median(failed.errors.max(-1)) / tolerance) ** 2
    return f"The others need a longer recording, typically {max(times, 1.1):.2g} times as long."


def advice_for(
    status: Status,
    failed: Mixture,
    tolerance: float,
    words: Wording,
    recording: tuple[np.ndarray, np.ndarray | None] | None = None,
) -> str:
    """`failed` holds, on the host, the members that have this `status`. The `recording` is the start of one
    of them, with its mask."""
    if status not in (Status.NOT_DETERMINED, Status.MORE_SOURCES):
        return advice(status, words)
    errors = failed.errors[np.arange(failed.errors.shape[-1]) < failed.n_sources[..., None]]
    text = (
        f"{(errors < tolerance).sum()} of the {errors.size} columns are determined to "
        f"{np.degrees(tolerance):.3g} degrees, and `errors` says which. "
    )
    plain = status == Status.MORE_SOURCES or not errors.size
    text += advice(status, words) if plain else _cause(failed, errors, tolerance, words)
    if recording and failed.statistics == "cumulant" and (name := _time_structure(*recording)):
        text += f" The recording has time structure: try {words.option('statistics', name)}."
    return text
