"""From a recording to its `Mixture` and its sources."""

import dataclasses
import math
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxica import IdentificationWarning, Mixture, Status, cumulant, identify, separate, simulate
from jaxica._src.execution.host import bucketed, joined, precision_of
from jaxica._src.execution.memory import on_a_cpu, piece_bytes
from jaxica._src.result.mixture import with_padding_unknown
from jaxica._src.result.status import Estimator
from jaxica._src.sound.separation import separate_sound
from jaxica.cli.recording import Recording
from jaxica.cli.report import WORDS

_PIECE = 1024  # mixtures between two steps of the progress bar, on a CPU


class Result(NamedTuple):
    mixture: Mixture
    """With one batch axis, whatever the recording has."""
    sources: Callable[[], np.ndarray]
    """`(mixtures, R, samples)`."""
    advice: str = ""
    """In place of the status's own."""


def join(mixtures: Sequence[Mixture]) -> Mixture:
    """One batch of them all, with zeros for the sensors and sources that some of them lack."""
    mixed: dict = {
        name: "auto" for name in ("method", "refine") if len({getattr(m, name) for m in mixtures}) > 1
    }
    return with_padding_unknown(joined([dataclasses.replace(m, **mixed) for m in mixtures]))


def _from_sound(recording: Recording, n_sources: int | str) -> Result:
    """`audio.separate`, with the other fields of a `Mixture` measured on the sources that it gives."""
    assert recording.sample_rate is not None
    found, errors = separate_sound(
        recording.y, None if n_sources == "auto" else int(n_sources), recording.sample_rate, WORDS
    )
    mean = recording.y.mean(1, keepdims=True, dtype=float).astype(recording.y.dtype)
    scale = np.sqrt(np.mean((recording.y - mean) ** 2))
    y, x = (recording.y - mean) / scale, found.sources / scale
    autocumulants = np.mean(x**4, axis=1) - 3 * np.mean(x**2, axis=1) ** 2
    measured = np.asarray(cumulant(y))
    misfit = measured - np.asarray(simulate.exact_cumulant(found.mixing, autocumulants))
    unmixing, _, rank, _ = np.linalg.lstsq(y.T, x.T, rcond=1e-5)
    fields: dict = {
        "mixing": found.mixing,
        "autocumulants": autocumulants,
        "errors": errors.astype(autocumulants.dtype),
        "track": found.mixing,
        "misfit": np.ones_like(scale),
        "outliers": np.int32(0),
        "estimator": np.int32(Estimator.SOUND),
        "scale": scale,
        "mean": mean[:, 0],
        "unmixing": unmixing.T,
        "deviations": (unmixing.T @ y).std(1) * scale,
        "n_sources": np.int32(len(x)),
        "residual": np.linalg.norm(misfit) / np.linalg.norm(measured),
        "status": np.int32(Status.OK if found.ok else Status.NOT_DETERMINED),
        "rank": np.int32(rank),
    }
    fields = {name: np.asarray(value)[None] for name, value in fields.items()}
    mixture = Mixture(**fields, posterior=None, method="audio", refine=None, whiten=False)
    return Result(mixture, lambda: found.sources[None], found.advice)


def analyse(recording: Recording, options: Namespace, advance: Callable[[float], object]) -> Result:
    """`advance` is told the share of the recording that each step has done."""
    plain = options.method is None and options.refine == "auto" and options.statistics == "cumulant"
    if recording.sample_rate is not None and plain:
        return _from_sound(recording, options.sources)
    y = recording.y.reshape(-1, *recording.y.shape[-2:])
    _, n_sensors, n_samples = y.shape
    n_sources = options.sources
    if n_sources == "auto" and recording.n_sources:
        n_sources = recording.n_sources
    if n_samples <= n_sensors:
        raise ValueError(f"{n_samples} samples are too few for {n_sensors} sensors: choose with --columns.")
    if n_samples < 64 and n_sources == "auto":
        raise ValueError(f"Counting the sources needs 64 samples, not {n_samples}: pass --sources.")
    good = np.ones(n_samples, bool) if recording.mask is None else recording.mask
    if len(y) == 1 and not options.skip_missing and len(bad := np.argwhere((~np.isfinite(y[0]) & good).T)):
        raise ValueError(
            f"Sample {bad[0, 0] + 1} of {recording.names[bad[0, 1]]} is not finite. "
            "Pass --skip-missing to leave such samples out."
        )
    size = _PIECE if on_a_cpu() else max(4 * piece_bytes() // y[0].nbytes, 1)
    pieces, mixtures = np.array_split(y, math.ceil(len(y) / size)), []
    choices: dict = {
        "method": options.method or "auto",
        "refine": None if options.refine == "none" else options.refine,
    }
    with precision_of(y), warnings.catch_warnings(action="ignore", category=IdentificationWarning):
        for piece in pieces:
            present = np.isfinite(piece).all(1) if options.skip_missing else np.ones((len(piece), 1), bool)
            mask = present & good if options.skip_missing or recording.mask is not None else None
            samples, used = bucketed(piece, mask) if options.statistics == "cumulant" else (piece, mask)
            mixture = identify(samples, n_sources, statistics=options.statistics, mask=used, **choices)
            mixtures.append(jax.device_get(mixture))
            advance(len(piece) / len(y))
    whole = join(mixtures)

    def sources() -> np.ndarray:
        with precision_of(y):
            return np.asarray(separate(y.astype(whole.mixing.dtype, copy=False), whole))

    return Result(whole, sources)
