"""A `Mixture` as an NPZ file of plain arrays, and files that appear whole or not at all."""

import contextlib
import dataclasses
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxica._src.mixture import Mixture, Posterior
from jaxica._src.refine.posterior import SourceModel

FORMAT_VERSION = 1


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete."""
    draft = path.with_name(f".jaxica-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(
    path: str | os.PathLike,
    mixture: Mixture,
    *,
    overwrite: bool = False,
    notes: Mapping[str, ArrayLike] | None = None,
) -> None:
    """Write `mixture` to the NPZ file `path`, atomically and without pickle.

    `notes` are further arrays of numbers or text to keep in the file, which `numpy.load` reads.

    Raises:
        FileExistsError: `path` exists and `overwrite` is false.
    """
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: pass overwrite=True to replace it.")
    arrays: dict[str, Any] = {
        jax.tree_util.keystr(name, simple=True, separator="."): leaf
        for name, leaf in jax.tree.leaves_with_path(mixture)
    }
    arrays.update(
        format_version=FORMAT_VERSION,
        ok=mixture.ok,
        method=mixture.method,
        refine=mixture.refine or "",
        whiten=mixture.whiten,
    )
    if taken := sorted(arrays.keys() & (notes or {})):
        raise ValueError(f"notes cannot be named {', '.join(taken)}: the mixture has those names.")
    arrays = {name: np.asarray(value) for name, value in {**arrays, **(notes or {})}.items()}
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():  # `numpy.savez` reserves the name "file"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _mixture(stored: Mapping[str, Any]) -> Mixture:
    posterior = None
    if "posterior.columns" in stored:
        model = SourceModel(*(stored[f"posterior.model.{name}"] for name in SourceModel._fields))
        posterior = Posterior._make(
            model if name == "model" else stored[f"posterior.{name}"] for name in Posterior._fields
        )
    special: dict[str, Any] = {
        "posterior": posterior,
        "method": str(stored["method"]),
        "refine": str(stored["refine"]) or None,
        "whiten": bool(stored["whiten"]),
    }
    names = (field.name for field in dataclasses.fields(Mixture))
    return Mixture(**{name: special[name] if name in special else stored[name] for name in names})


def load(path: str | os.PathLike) -> Mixture:
    """The `Mixture` that `save` or `jaxica identify` wrote, as NumPy arrays of the precision stored.

    Raises:
        ValueError: the file is something else, is damaged, or has a later format version.
    """
    with open(path, "rb") as file:
        try:
            stored = np.lib.npyio.NpzFile(file)
            version = int(stored["format_version"])
            if version <= FORMAT_VERSION:
                return _mixture(stored)
        except (zipfile.BadZipFile, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a whole jaxica result: {error.args[0]}.") from error
    raise ValueError(
        f"{path} has format version {version}, and this jaxica reads up to {FORMAT_VERSION}: upgrade jaxica."
    )
