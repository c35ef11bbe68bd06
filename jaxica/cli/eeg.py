"""EEG and MEG files, through MNE."""

import shutil
import tempfile
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxica._src.extras import needs
from jaxica.cli.recording import Recording, Writer, chosen, column_notes

with needs("mne"):
    import mne


def _load(path: Path) -> Any:
    """`Raw` or `Epochs`. FIF and EEGLAB files can hold either."""
    if path.suffix.lower() == ".set":
        try:
            return mne.io.read_raw_eeglab(path, preload=True)
        except TypeError:  # how MNE refuses several trials
            return mne.read_epochs_eeglab(path)
    if path.suffix.lower() in (".fif", ".gz") and mne.what(path) == "epochs":
        return mne.read_epochs(path)
    return mne.io.read_raw(path, preload=True)


def _reasons(info: Any, y: np.ndarray) -> dict[int, str]:
    """Why channels are no sensors. EOG, ECG and the like are used only if there is nothing else."""
    kinds = info.get_channel_types()
    brain = [
        kind for kind, of in mne.channel_indices_by_type(info, "data").items() if of and kind != "ref_meg"
    ]
    reasons = {j: kind for j, kind in enumerate(kinds) if kind == "stim" or (brain and kind not in brain)}
    reasons |= {j: "marked bad" for j, name in enumerate(info.ch_names) if name in info["bads"]}
    return {int(j): "constant" for j in np.flatnonzero(np.ptp(y, axis=1) == 0)} | reasons


def _rank(y: np.ndarray) -> int:
    """An average reference lowers it, but only down to the file's rounding. The tolerance is MNE's."""
    if (y := y[:, np.isfinite(y).all(0)]).shape[1] <= len(y):
        raise ValueError(f"{y.shape[1]} good samples are too few for {len(y)} sensors.")
    y = y[np.ptp(y, axis=1) > 0]
    return int(np.linalg.matrix_rank(np.corrcoef(y), rtol=1e-6, hermitian=True)) if len(y) > 1 else 1


def _save(inst: Any, sources: np.ndarray, ending: str, file: BinaryIO) -> None:
    info = mne.create_info([f"source{r + 1}" for r in range(len(sources))], inst.info["sfreq"], "misc")
    info.set_meas_date(inst.info["meas_date"])
    if isinstance(inst, mne.BaseEpochs):
        epochs = np.stack(np.hsplit(sources, len(inst)))
        out = mne.EpochsArray(epochs, info, inst.events, inst.tmin, inst.event_id, on_missing="ignore")
    else:
        out, marks = mne.io.RawArray(sources, info, inst.first_samp), inst.annotations
        out.annotations.append(marks.onset, marks.duration, marks.description)
    with tempfile.TemporaryDirectory() as folder:  # MNE writes only to a name
        if len(out.save(Path(folder, ending))) > 1:
            raise ValueError("The sources exceed the 2 GB of a FIF file: use jaxica.mne.fit_ica instead.")
        with Path(folder, ending).open("rb") as saved:
            shutil.copyfileobj(saved, file)


def read(path: Path, options: Namespace) -> Recording:
    path.stat()  # a missing file gets the usual message
    with mne.use_log_level("warning"), warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", ".*naming conventions")
        try:
            inst = _load(path)
        except Exception as error:  # what a damaged file raises depends on where the damage is
            raise ValueError(f"MNE cannot read it: {str(error) or type(error).__name__}") from error
    notes = [f"MNE: {' '.join(str(w.message).split())}" for w in caught if w.category is RuntimeWarning]
    if isinstance(inst, mne.BaseEpochs):
        y, mask, ending = np.hstack(inst.get_data()), None, "sources_epo.fif"
        notes.append(f"{len(inst)} epochs joined in time")
    else:
        y, ending = inst.get_data(), "sources_raw.fif"
        marked = np.isnan(inst.get_data([0], reject_by_annotation="NaN", verbose="error")[0]) & ~np.isnan(
            y[0]
        )
        mask = ~marked if marked.any() else None
        notes += [f"{marked.sum()} samples are annotated as bad, and left out of the fit"] * (
            mask is not None
        )

    names, reasons = inst.ch_names, _reasons(inst.info, y)
    used = (
        chosen(options.columns, names) if options.columns else [j for j in range(len(y)) if j not in reasons]
    )
    notes += column_notes(names, used, reasons)
    if len(used) < 2:
        raise ValueError(f"At least two sensors are needed ({'; '.join(notes)}). Choose with --columns.")

    def writers(sources: np.ndarray) -> dict[str, Writer]:
        def write(file: BinaryIO) -> None:
            with mne.use_log_level("error"):
                _save(inst, sources, ending, file)

        return {ending: write}

    y = y[used]
    rank = _rank(y if mask is None else y[:, mask])
    return Recording(y, [names[j] for j in used], notes, writers, mask=mask, n_sources=rank)
