"""NPY, NPZ and MAT files."""

import fnmatch
import re
from argparse import Namespace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy.io

from jaxica.cli.recording import Recording, Writer, chosen, column_notes, counts_time

SUFFIXES = (".npy", ".npz", ".mat")


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".mat":
                return {name: x for name, x in scipy.io.loadmat(file).items() if isinstance(x, np.ndarray)}
            if path.suffix.lower() == ".npz":
                return dict(np.lib.npyio.NpzFile(file))
            return {"": np.lib.format.open_memmap(path, "r")}
        except NotImplementedError:
            raise ValueError("This is a MAT file of version 7.3: save it again with -v7.") from None
        except Exception as error:  # what a damaged file raises depends on where the damage is
            raise ValueError(f"Cannot read it as {path.suffix[1:].upper()}: {error}") from error


def _variables(arrays: dict[str, np.ndarray], pattern: str | None) -> list[str]:
    names = [
        name for name, x in arrays.items() if x.dtype.kind in "biufc" and sum(n > 1 for n in x.shape) > 1
    ]
    held = ", ".join(f"{name} {x.shape}".strip() for name, x in list(arrays.items())[:6])
    held = (held or "nothing") + " and more" * (len(arrays) > 6)
    if pattern is not None and "" not in arrays:
        names = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    elif len(names) > 1:
        raise ValueError(f"It holds several arrays: {held}. Choose with --variable.")
    if not names:
        wanted = f" is named {pattern!r}" if pattern else ""
        raise ValueError(f"No array of numbers with sensors and samples{wanted}. It holds {held}.")
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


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
    arrays = _load(path)
    variables = _variables(arrays, options.variable)
    axes = _layout(arrays[variables[0]].shape, options.axes)
    parts = [np.moveaxis(np.asarray(arrays[name]), axes, (-2, -1)) for name in variables]
    y = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    if y.size == 0:
        raise ValueError(f"The array of shape {y.shape} is empty.")
    joined = f" to {variables[-1]}, {len(variables)} joined in time" * (len(variables) > 1)
    notes = [f"variable: {variables[0]}{joined}"] * any(variables)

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
