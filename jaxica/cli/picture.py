"""The picture that `--plot` writes."""

from functools import partial
from pathlib import Path

import numpy as np

from jaxica import plot
from jaxica._src.execution.host import precision_of
from jaxica.cli.analysis import Result
from jaxica.cli.recording import Recording, Writer


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise ValueError(f"--plot takes the name of a PNG, PDF, SVG or JPG file, not {path}.")


def draw(title: str, recording: Recording, result: Result, path: Path) -> Writer:
    """The directions, the spectrum and the sources of a recording's first mixture."""
    from matplotlib.figure import Figure  # after `plot`, which says how to install it

    y, mixing = recording.y[(0,) * (recording.y.ndim - 2)], np.asarray(result.mixture.mixing[0])
    figure = Figure((10, 5.5 + 0.4 * mixing.shape[1]), layout="constrained")
    axes = figure.subplot_mosaic("ab;cc", height_ratios=[4, 1 + 0.4 * mixing.shape[1]])
    figure.suptitle(title, parse_math=False)
    with precision_of(y):
        plot.spectrum(y, mask=np.isfinite(y).all(0), ax=axes["b"])
    plot.directions(y, mixing, names=recording.names, ax=axes["a"])
    plot.sources(result.sources()[0], sample_rate=recording.sample_rate, ax=axes["c"])
    return partial(figure.savefig, format=path.suffix[1:].lower(), dpi=120)
