"""A `Mixture` as an NPZ file of plain arrays."""

import dataclasses
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxica._src.likelihood.posterior import SourceModel
from jaxica._src.result.files import atomic
from jaxica._src.result.mixture import Mixture, Posterior, added_since_version_1

FORMAT_VERSION = 2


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
    arrays: dict[str, ArrayLike] = {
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


def _mixture(stored: Mapping, version: int) -> Mixture:
    posterior = None
    if "posterior.columns" in stored:
        model = SourceModel(*(stored[f"posterior.model.{name}"] for name in SourceModel._fields))
        posterior = Posterior._make(
            model if name == "model" else stored[f"posterior.{name}"] for name in Posterior._fields
        )
    special: dict = {
        "posterior": posterior,
        "method": str(stored["method"]),
        "refine": str(stored["refine"]) or None,
        "whiten": bool(stored["whiten"]),
    }
    if version == 1:  # where arrays with the names of later fields are notes
        special |= added_since_version_1(stored)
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
                return _mixture(stored, version)
        except (zipfile.BadZipFile, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a whole jaxica result: {error.args[0]}.") from error
    raise ValueError(
        f"{path} has format version {version}, and this jaxica reads up to {FORMAT_VERSION}: upgrade jaxica."
    )
