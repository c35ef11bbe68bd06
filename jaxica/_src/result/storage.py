"""A `Mixture` as an NPZ file of plain arrays."""

import dataclasses
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxica._src.likelihood.model import SourceModel
from jaxica._src.result.files import atomic
from jaxica._src.result.mixture import Mixture, Posterior, added_since_version_1
from jaxica._src.result.status import Status
from jaxica._src.statistics.tiles import Tiles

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
        statistics=np.asarray(mixture.statistics),
    )
    if taken := sorted(arrays.keys() & (notes or {})):
        raise ValueError(f"notes cannot be named {', '.join(taken)}: the mixture has those names.")
    arrays = {name: np.asarray(value) for name, value in {**arrays, **(notes or {})}.items()}
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():  # `numpy.savez` reserves the name "file"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _option(stored: Mapping, name: str, kinds: str) -> Any:
    array = np.asarray(stored[name])
    if array.ndim or array.dtype.kind not in kinds:
        raise ValueError(f"{name} is an array of {array.dtype} and shape {array.shape}")
    return array.item()


def _posterior(stored: Mapping) -> Posterior | None:
    names = {name: f"posterior.model.{name}" for name in SourceModel._fields}
    if not any(name in stored for name in (*names.values(), "posterior.columns")):
        return None
    if not any(names[name] in stored for name in SourceModel._field_defaults):  # written without rings
        names = {name: names[name] for name in names.keys() - SourceModel._field_defaults}
    model = SourceModel(**{field: stored[name] for field, name in names.items()})
    return Posterior._make(
        model if name == "model" else stored[f"posterior.{name}"] for name in Posterior._fields
    )


def _check(record: Mixture | Posterior | SourceModel, batch: tuple[int, ...], sizes: dict[str, int]) -> None:
    """That each array has the type and the axes of its annotation. `sizes` gathers those of the axes."""
    for name, annotation in type(record).__annotations__.items():
        value, wanted = getattr(record, name), (*get_args(annotation), annotation)[0]
        if isinstance(value, Posterior | SourceModel):
            _check(value, batch, sizes)
        elif value is not None and hasattr(wanted, "dim_str"):
            axes, array = wanted.dim_str.split()[1:], np.asarray(value)
            sizes |= dict(zip(axes, array.shape[len(batch) :], strict=False)) | sizes
            if array.dtype.name not in wanted.dtypes or array.shape != (*batch, *map(sizes.get, axes)):
                raise ValueError(f"{name}, of {array.dtype} and shape {array.shape}, does not fit the rest")


def _time_structure(stored: Mapping, version: int) -> dict:
    if version == 1 or "statistics" not in stored or str(stored["statistics"]) == "cumulant":
        return {"statistics": "cumulant", "noise": None}
    tiles = stored["statistics"].ndim
    return {
        "statistics": Tiles(*stored["statistics"].tolist()) if tiles else _option(stored, "statistics", "U")
    }


def _mixture(stored: Mapping, version: int) -> Mixture:
    special: dict = {
        "posterior": _posterior(stored),
        "method": _option(stored, "method", "U"),
        "refine": _option(stored, "refine", "U") or None,
        "whiten": _option(stored, "whiten", "b"),
        **_time_structure(stored, version),
    }
    if version == 1:  # where arrays with the names of later fields are notes
        special |= added_since_version_1(stored)
    names = (field.name for field in dataclasses.fields(Mixture))
    mixture = Mixture(**{name: special[name] if name in special else stored[name] for name in names})
    _check(mixture, mixture.mixing.shape[:-2], {})
    if version < 1 or not np.isin(mixture.status, list(Status)).all():
        raise ValueError("its format version or a status is unknown")
    return mixture


def load(path: str | os.PathLike) -> Mixture:
    """The `Mixture` that `save` or `jaxica identify` wrote, as NumPy arrays of the precision stored.

    Raises:
        ValueError: the file is something else, is damaged, or has a later format version.
    """
    with open(path, "rb") as file:
        try:
            stored = np.lib.npyio.NpzFile(file)
            # NumPy reads only as far as a header says, and a checksum is compared only at a member's end.
            if stored.zip and (damaged := stored.zip.testzip()):
                raise ValueError(f"{damaged} is damaged")
            version = _option(stored, "format_version", "iu")
            if version <= FORMAT_VERSION:
                return _mixture(stored, version)
        except Exception as error:  # zipfile, its decompressors and NumPy's parser each raise their own kinds
            raise ValueError(f"{path} is not a whole jaxica result: {error}.") from error
    raise ValueError(
        f"{path} has format version {version}, and this jaxica reads up to {FORMAT_VERSION}: upgrade jaxica."
    )
