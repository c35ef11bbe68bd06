"""What an NPY, NPZ or MAT file holds, and which of it is the recording."""

__lazy_modules__ = ["scipy.io"]

import fnmatch
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import scipy.io

_DWARFS = 100  # a recording has this many times the values of the positions or weights stored beside it


class Variable(NamedTuple):
    name: str
    array: np.ndarray | None
    """`None` for objects, which are not loaded."""
    size: int
    nested: bool = False

    @property
    def is_matrix(self) -> bool:
        x = self.array
        return x is not None and x.dtype.kind in "biufc" and sum(n > 1 for n in x.shape) > 1

    def __str__(self) -> str:
        return f"{self.name} {'(objects, not read)' if self.array is None else self.array.shape}".strip()


def _unpacked(name: str, x: object, nested: bool = False) -> Iterator[Variable]:
    """The arrays inside structs and cells, named as in MATLAB: `EEG.data`, `runs(2).y`, `trials{3}`."""
    if not isinstance(x, np.ndarray):
        return
    if name == "__function_workspace__":  # the bytes of every table, timeseries and other object
        yield Variable("MATLAB tables or classes", None, x.size // 8)
    elif x.dtype.names:
        for k, struct in enumerate(x.ravel("F"), 1):
            for field in x.dtype.names:
                yield from _unpacked(f"{name}{f'({k})' * (x.size > 1)}.{field}", struct[field], True)
    elif x.dtype == object:
        for k, cell in enumerate(x.ravel("F"), 1):
            yield from _unpacked(f"{name}{{{k}}}", cell, True)
    else:
        yield Variable(name, x, x.size, nested)


def _members(file: BinaryIO) -> Iterator[Variable]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if (name := member.filename.removesuffix(".npy")) == member.filename:
                continue
            try:
                x = np.lib.format.read_array(archive.open(member))
                yield Variable(name, x, x.size)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                yield Variable(name, None, member.file_size // 8)


def load(path: Path) -> list[Variable]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".mat":
                return [v for name, x in scipy.io.loadmat(file).items() for v in _unpacked(name, x)]
            if path.suffix.lower() == ".npz":
                return list(_members(file))
            x = np.lib.format.open_memmap(path, "r")
            return [Variable("", x, x.size)]
        except NotImplementedError:
            raise ValueError("This is a MAT file of version 7.3: save it again with -v7.") from None
        except Exception as error:  # what a damaged file raises depends on where the damage is
            raise ValueError(f"Cannot read it as {path.suffix[1:].upper()}: {error}") from error


def _listed(variables: list[Variable]) -> str:
    largest = sorted(variables, key=lambda v: -v.size)[:6]
    return (", ".join(map(str, largest)) or "nothing") + " and more" * (len(variables) > 6)


def _evident(variables: list[Variable]) -> Variable:
    """The largest variable, if it is a matrix and dwarfs every other matrix."""
    best, *others = sorted((v for v in variables if v.is_matrix), key=lambda v: -v.size)
    if any(v.size > best.size for v in variables) or any(_DWARFS * v.size > best.size for v in others):
        raise ValueError(
            f"It is not clear which is the recording: {_listed(variables)}. Choose with --variable."
        )
    return best


def choose(variables: list[Variable], pattern: str | None) -> list[Variable]:
    """The parts of the recording in order. `pattern` names them, or the struct or cell to look in."""
    among = variables
    if pattern is not None and any(v.name for v in variables):
        named = [v for v in variables if v.is_matrix and fnmatch.fnmatchcase(v.name, pattern)]
        if named := [v for v in named if not v.nested] or named:
            return sorted(named, key=lambda v: re.sub(r"\d+", lambda digits: digits[0].zfill(20), v.name))
        among = [v for v in variables if v.name.startswith(tuple(pattern + mark for mark in ".({"))]
    if not any(v.is_matrix for v in among):
        wanted = f" is named {pattern!r}" if pattern else ""
        raise ValueError(
            f"No array of numbers with sensors and samples{wanted}. It holds {_listed(variables)}."
        )
    return [_evident(among)]
