"""NPY, NPZ and MAT files."""

__lazy_modules__ = ["scipy.io"]

from argparse import Namespace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy.io

from jaxica.cli import variables
from jaxica.cli.recording import Recording, Writer, chosen, column_notes, counts_time

SUFFIXES = (".npy", ".npz", ".mat")


def _layout(shape: tuple[int, ...], axes: tuple[int, ...] | None) -> tuple[int, ...]:
    """The axes of the sensors and of the samples."""
    if axes is not None:
        if max(axes) >= len(shape):
            raise ValueError(f"--axes counts from 1 to {len(shape)} for an array of shape {shape}.")
        return axes
    if shape[-1] > shape[-2]:
        return -2, -1
    if len(shape) == 2:
        return -1, -2
    raise ValueError(
        f"The shape {shape} is not (batch, sensors, samples). Name the axes: --axes 3,2 for "
        "(batch, samples, sensors), or --axes 1,2 for (sensors, samples, batch)."
    )


def read(path: Path, options: Namespace) -> Recording:
    found = variables.choose(variables.load(path), options.variable)
    arrays = [np.asarray(variable.array) for variable in found]
    axes = _layout(arrays[0].shape, options.axes)
    for variable, array in zip(found, arrays, strict=True):
        if (
            array.ndim != arrays[0].ndim
            or np.delete(np.subtract(array.shape, arrays[0].shape), axes[1]).any()
        ):
            raise ValueError(f"{found[0]} and {variable} cannot be joined in time: narrow --variable.")
    parts = [np.moveaxis(array, axes, (-2, -1)) for array in arrays]
    y = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    if y.size == 0:
        raise ValueError(f"The array of shape {y.shape} is empty.")
    joined = f" to {found[-1].name}, {len(found)} joined in time" * (len(found) > 1)
    notes = [f"variable: {found[0].name}{joined}"] * bool(found[0].name)

    names = [str(j + 1) for j in range(y.shape[-2])]
    times = {j: "time-like" for j in range(len(y)) if y.ndim == 2 and counts_time("", y[j])}
    used = (
        chosen(options.columns, names)
        if options.columns
        else [j for j in range(len(names)) if j not in times]
    )
    if used != list(range(len(names))):
        y, notes = y[..., used, :], notes + column_notes(names, used, times)

    def writers(sources: np.ndarray) -> dict[str, Writer]:
        sources = np.moveaxis(sources, (-2, -1), axes)

        def write(file: BinaryIO) -> None:
            if path.suffix.lower() == ".mat":
                scipy.io.savemat(file, {"sources": sources})
            elif path.suffix.lower() == ".npz":
                np.savez(file, sources=sources)
            else:
                np.save(file, sources)

        return {f"sources{path.suffix}": write}

    return Recording(y, [f"sensor {names[j]}" for j in used], notes, writers)
