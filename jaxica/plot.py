"""Pictures of one mixture. Each draws on the axes given, or on new ones, and returns them."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxica._src.api import inputs
from jaxica._src.api.count import counted
from jaxica._src.extras import needs
from jaxica._src.result.mixture import Mixture
from jaxica._src.sound.separation import Separation

with needs("plot"):
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator

__all__ = ["directions", "sources", "spectrum"]

_POINTS = 20_000  # more than a picture can show
_GREY = "#3d4654"


def _one(x: ArrayLike, name: str) -> np.ndarray:
    x = np.asarray(x)
    if x.ndim != 2:
        raise ValueError(
            f"A picture shows one mixture, so {name} must be 2-D, not {x.shape}: index the batch."
        )
    return x


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    ax = plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _usable(y: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    return np.isfinite(y).all(0) & (True if mask is None else np.asarray(mask, bool))


def directions(
    y: ArrayLike,
    mixture: Mixture | Separation | ArrayLike,
    *,
    sensors: tuple[int, int] = (0, 1),
    names: Sequence[str] | None = None,
    mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The centred samples of two sensors, under a line for each column of the mixing matrix.

    A complex source has no line in any real plane, so complex data are shown by the ratio of the two
    sensors, its phase against its balance, where each source is one point.

    Args:
        y: `(sensors, samples)`.
        mixture: a `Mixture`, the result of `audio.separate`, or a matrix `(sensors, sources)`.
        sensors: the pair to show.
        names: of all the sensors.
        mask: `(samples,)`, true for the samples to show.
    """
    matrix = mixture.mixing if isinstance(mixture, Mixture | Separation) else mixture
    y, mixing = _one(y, "y"), _one(matrix, "the mixing matrix")
    if len(y) != len(mixing) or len(y) < 2:
        raise ValueError(f"y {y.shape} and the mixing matrix {mixing.shape} need the same 2 or more sensors.")
    pair = y[list(sensors)][:, _usable(y, mask)]
    points = (pair - pair.mean(1, keepdims=True))[:, :: pair.shape[1] // _POINTS + 1]
    columns = {r: column for r, column in enumerate(mixing[list(sensors)].T) if column.any()}
    first, second = (f"sensor {j + 1}" if names is None else names[j] for j in sensors)
    ax = _axes(ax, 4.5, 4.5)
    dots: dict = {"s": 4, "c": _GREY, "alpha": 0.25, "linewidths": 0, "rasterized": True}
    label: dict = {"color": "white", "ha": "center", "va": "center_baseline", "size": 8}
    if np.iscomplexobj(points):
        ax.scatter(*_ratio(points), **dots)
        ax.set(xlim=(-190, 190), ylim=(0, 90), xticks=range(-180, 181, 90), yticks=[0, 45, 90])
        first, second = f"phase of {second} / {first} (°)", f"arctan |{second} / {first}| (°)"
        tips = {r: _ratio(column) for r, column in columns.items()}
    else:
        reach = 1.1 * np.quantile(np.abs(points), 0.998, axis=1)
        reach[reach == 0] = 1
        ax.scatter(points[0], points[1], **dots)
        ax.set(xlim=(-reach[0], reach[0]), ylim=(-reach[1], reach[1]))
        tips = {r: 0.92 * column / np.hypot(*(column / reach)) for r, column in columns.items()}
        for r, tip in tips.items():
            ax.plot(*np.outer(tip, [-1, 1]), color=f"C{r}", linewidth=1.3, alpha=0.9)
    for r, (u, v) in tips.items():
        ax.text(u, v, str(r + 1), bbox={"boxstyle": "circle,pad=0.25", "fc": f"C{r}", "ec": "white"}, **label)
    ax.set_xlabel(first, parse_math=False)
    ax.set_ylabel(second, parse_math=False)
    return ax


def _ratio(z: np.ndarray) -> np.ndarray:
    return np.degrees([np.angle(z[1] * z[0].conj()), np.arctan2(np.abs(z[1]), np.abs(z[0]))])


def spectrum(y: ArrayLike, *, mask: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """The whitened cumulant's eigenvalues, and the noise floor that `count_sources` holds them against."""
    x, used = inputs.samples(_one(y, "y"), mask)
    tally = jax.device_get(counted(x, used, screen=True)[0])
    values, floor = tally.eigenvalues, tally.floor
    if tally.n_sources < 0:
        raise ValueError("The spectrum needs at least 64 samples that vary and are finite: mask the others.")
    order = np.arange(1, len(values) + 1)
    ax = _axes(ax, 5, 3.5)
    ax.set_yscale("log")
    for chosen, marker, name in (values > 0, "o", "positive"), (values < 0, "v", "negative"):
        ax.plot(order[chosen], np.abs(values[chosen]), marker, label=name)
    ax.plot(order, floor, drawstyle="steps-mid", color=_GREY, linewidth=1, label="noise floor")
    low, _ = ax.set_ylim(bottom=max(ax.get_ylim()[0], floor.min() / 100))
    ax.fill_between(order, low, floor, step="mid", color=_GREY, alpha=0.12, linewidth=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="eigenvalue of the cumulant", ylabel="magnitude")
    ax.legend(frameon=False)
    return ax


def sources(
    x: ArrayLike,
    *,
    sample_rate: float | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Signals `(sources, samples)` in a stack, each at its own scale; of complex ones, the real part.

    With `sample_rate`, in hertz, time is in seconds.
    """
    signals = _one(x, "x").real
    ax = _axes(ax, 8, 1 + 0.55 * len(signals))
    starts = np.arange(0, signals.shape[1], signals.shape[1] // _POINTS + 1)
    time = np.repeat(starts, 2) / (sample_rate or 1)
    for r, signal in enumerate(signals):
        # The extremes of each stretch, so that a long signal keeps its spikes.
        trace = np.column_stack([f.reduceat(signal, starts) for f in (np.fmin, np.fmax)]).ravel()
        low, high = np.fmin.reduce(trace).astype(float), np.fmax.reduce(trace).astype(float)
        ax.plot(time, r - 0.9 * (trace - (high + low) / 2) / (high - low or 1), f"C{r}", linewidth=0.6)
    labels = [str(r + 1) for r in range(len(signals))] if names is None else list(names)
    ax.set_yticks(range(len(signals)), labels, parse_math=False)
    ax.set(ylim=(len(signals) - 0.4, -0.6), xlabel="time (s)" if sample_rate else "sample")
    ax.margins(x=0)
    return ax
