"""What every reader returns, and which of a file's columns are sensors."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

type Writer = Callable[[BinaryIO], object]

# "T" alone is often a temperature, and "T3" an electrode.
TIME_NAME = re.compile(
    r"(t|(?i:time(?:[ _]?stamps?)?|date(?:time)?|sec(?:onds)?|index|idx|id|counter|unnamed: 0"
    r"|(?:sample|frame|row)(?:[ _]?(?:index|number|no|id))?))(?:\s*[(\[/].*|[ _](?:s|ms|us|ns|sec))?"
)


class Recording(NamedTuple):
    y: np.ndarray
    """`(..., sensors, samples)`."""
    names: list[str]
    """Of the sensors."""
    notes: list[str]
    """How the file was understood."""
    writers: Callable[[np.ndarray], dict[str, Writer]]
    """For sources `(..., R, samples)`, the ending of each output file's name and what writes it."""
    sample_rate: int | None = None
    """Of sound."""
    mask: np.ndarray | None = None
    """`(samples,)`, false where the file marks them as bad."""
    n_sources: int | None = None
    """In place of a count, for a kind of recording that never holds just a few."""


def counts_time(name: str, values: np.ndarray) -> bool:
    """Whether a column is a time or an index: by its name, or because it runs one way, or counts."""
    if TIME_NAME.fullmatch(name):
        return True
    values = values[np.isfinite(values)]
    if np.iscomplexobj(values) or len(values) < 8 or not (steps := np.diff(values.astype(float))).any():
        return False
    usual = np.median(steps)
    wraps = usual > 0 and np.isclose(steps, usual, rtol=0.01, atol=0).mean() > 0.9
    shuffled = np.ptp(values.astype(float)) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all()
    return bool(steps.min() >= 0 or steps.max() <= 0 or (steps > 0).mean() > 0.98 or wraps or shuffled)


def chosen(columns: str, names: Sequence[str]) -> list[int]:
    """The indices that `--columns` means: names, patterns, and numbers or ranges counted from 1."""
    indices: list[int] = []
    for part in map(str.strip, columns.split(",")):
        if span := re.fullmatch(r"(\d+)(?:-(\d+))?", part):
            first, last = int(span[1]), int(span[2] or span[1])
            found = list(range(first - 1, last)) if 1 <= first <= last <= len(names) else []
        else:
            found = [j for j, name in enumerate(names) if name == part or fnmatch.fnmatchcase(name, part)]
        if not found:
            raise ValueError(f"--columns {part!r} is none of the {len(names)} columns: {', '.join(names)}.")
        indices += found
    return list(dict.fromkeys(indices))


def column_notes(names: Sequence[str], used: Sequence[int], reasons: dict[int, str]) -> list[str]:
    left = [f"{names[j]} ({reason})" for j, reason in sorted(reasons.items()) if j not in used]
    notes = ["columns used: " + ", ".join(names[j] for j in used)]
    return notes + ["left out: " + ", ".join(left)] * bool(left)
