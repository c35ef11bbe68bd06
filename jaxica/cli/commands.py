"""`jaxica identify` and `jaxica separate`: each recording in turn, then the output."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from jaxica._src.result.files import atomic
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Status, advice
from jaxica._src.result.storage import save
from jaxica.cli import arrays, report, sound, tables
from jaxica.cli.analysis import Result, analyse, join
from jaxica.cli.recording import Recording, Writer

_EEG = (".edf", ".bdf", ".fif", ".fif.gz", ".vhdr", ".set")
_PROBLEMS = (ImportError, OSError, ValueError, MemoryError, jax.errors.JaxRuntimeError)


class _Done(NamedTuple):
    """What is kept of a recording once its samples are let go."""

    file: str
    shape: tuple[int, ...]
    names: list[str]
    mixture: Mixture


def _groups(files: list[Path]) -> list[list[Path]]:
    """The files of each recording: the mono sound files together, and any other alone."""
    mono = [path for path in files if path.suffix.lower() not in arrays.SUFFIXES and sound.is_mono(path)]
    return [mono if path in mono else [path] for path in files if path not in mono[1:]]


def _read(paths: list[Path], options: Namespace) -> Recording:
    path = paths[0]
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.read(path, options)
    if path.name.lower().endswith(_EEG):
        from jaxica.cli import eeg

        return eeg.read(path, options)
    return sound.read(paths, options) if sound.is_sound(path) else tables.read(path, options)


def _make_way(paths: Iterable[Path], options: Namespace) -> None:
    for path in paths:
        if path.is_dir():
            raise ValueError(f"{path} is a folder: name a file.")
        if path.exists() and any(file.exists() and path.samefile(file) for file in options.files):
            raise ValueError(f"{path} is an input: choose another name for the output.")
        if path.exists() and not options.force:
            raise ValueError(f"{path} exists: pass --force to replace it.")


def _write(writers: dict[Path, Writer], options: Namespace) -> None:
    _make_way(writers, options)
    for path, write in writers.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as file:
            write(file)
        tqdm.write(f"  wrote {path}")


def _write_sources(stem: str, recording: Recording, result: Result, options: Namespace) -> None:
    if not result.mixture.mixing.any():
        raise ValueError("There are no sources to write.")
    sources = result.sources()
    writers = recording.writers(sources.reshape(*recording.y.shape[:-2], *sources.shape[1:]))
    _write({options.out / f"{stem}_{ending}": write for ending, write in writers.items()}, options)


def _write_result(done: list[_Done], alone: bool, options: Namespace) -> None:
    """One recording keeps its own batch shape; the members of several lie along one axis."""
    mixture, widest = join([d.mixture for d in done]), max(len(d.names) for d in done)
    each = {
        "file": [d.file for d in done],
        "sensors": [d.names + [""] * (widest - len(d.names)) for d in done],
        "n_sensors": [d.shape[-2] for d in done],
        "n_samples": [d.shape[-1] for d in done],
    }
    members = [len(d.mixture.status) for d in done]
    notes = {name: np.repeat(np.array(values), members, axis=0) for name, values in each.items()}
    if alone:
        mixture, notes = jax.tree.map(lambda x: x.reshape(done[0].shape[:-2] + x.shape[1:]), (mixture, notes))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    save(options.out, mixture, overwrite=options.force, notes=notes)
    print(f"wrote {options.out}")


def _describe(label: str, recording: Recording) -> None:
    *batch, n_sensors, n_samples = recording.y.shape
    mixtures = f"{' x '.join(map(str, batch))} mixtures of " if batch else ""
    kind = "complex " if np.iscomplexobj(recording.y) else ""
    tqdm.write(f"{label}: {mixtures}{n_sensors} {kind}sensors x {n_samples} samples")
    for note in recording.notes:
        tqdm.write(f"  {note}")


def run(options: Namespace) -> int:
    identifying, picture_path = options.command == "identify", options.plot
    if identifying:
        _make_way([options.out], options)
    elif options.out.is_file():
        raise ValueError(f"{options.out} is a file: --out takes a folder for the sources.")
    if picture_path is True:
        picture_path = options.out.with_suffix(".png") if identifying else options.out / "plot.png"
    if picture_path:
        from jaxica.cli import picture

        picture.check_format(picture_path)
        _make_way([picture_path], options)

    groups, done, failed = _groups(list(dict.fromkeys(options.files))), [], False
    stems: set[str] = set()
    with tqdm(total=len(groups), disable=None, leave=False, bar_format="{l_bar}{bar}| {remaining}") as bar:
        for position, paths in enumerate(groups):
            label, stem = " + ".join(map(str, paths)), paths[0].stem
            while stem.lower() in stems:  # inputs of the same name must not share an output
                stem += f"-{position + 1}"
            stems.add(stem.lower())
            try:
                recording = _read(paths, options)
                _describe(label, recording)
                result = analyse(recording, options, lambda share: bar.update(0.99 * share))
                for line in report.statuses(result.mixture, result.advice, recording.y):
                    tqdm.write(f"  {line}")
                if np.isin(result.mixture.status, (Status.NOT_FINITE, Status.TOO_LITTLE_RANK)).all():
                    raise ValueError(
                        f"Unusable. {advice(Status(int(result.mixture.status[0])), report.WORDS)}"
                    )
                done.append(_Done(label, recording.y.shape, recording.names, result.mixture))
                if not identifying:
                    _write_sources(stem, recording, result, options)
                if picture_path and len(done) == 1:
                    _write({picture_path: picture.draw(label, recording, result, picture_path)}, options)
            except _PROBLEMS as error:
                tqdm.write(f"jaxica: {label}: {report.one_line(error)}", file=sys.stderr)
                failed = True
            bar.update(position + 1 - bar.n)
    if identifying and done:
        _write_result(done, len(groups) == 1, options)
    return (
        report.FAILED if failed else report.OK if all(d.mixture.ok.all() for d in done) else report.DOUBTFUL
    )
