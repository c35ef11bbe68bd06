"""Text tables: which columns are sensors, their values, and the sources as a table of the same kind."""

import codecs
import re
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxica.cli.grid import MISSING, NUMBER, Grid, decimal_mark, parse
from jaxica.cli.recording import Recording, Writer, chosen, column_notes, counts_time

_SUMMARY = re.compile(r"(?i)(grand |sub)?(total|sum|mean|average)s?:?")
_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]|\0{4}")


def _exact(cells: pd.Series) -> np.ndarray:
    """By Python's `float`: pandas' own parser drops digits."""
    return cells.where(cells.str.fullmatch(_PLAIN), "nan").to_numpy(object).astype(float)


def _numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """NaN for whatever is not a finite number."""
    values = _exact(cells) if decimal == "." else np.full(len(cells), np.nan)
    rest = cells[np.isnan(values)].str.replace("−", "-")
    grouping = f"[{',' if decimal == '.' else '.'}'’ \u00a0\u202f]"
    grouped = rest.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+(\{decimal}\d*)?")
    rest = rest.mask(grouped, rest[grouped].str.replace(grouping, "", regex=True))
    if decimal == ",":
        rest = rest.str.replace(".", "?").str.replace(",", ".")
    values[np.isnan(values)] = _exact(rest)
    return np.where(np.isfinite(values), values, np.nan)


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return "'" + cell if cell.startswith(tuple("=+-@")) and not NUMBER.fullmatch(cell) else cell


def _reason(name: str, cells: pd.Series, values: np.ndarray | None) -> str | None:
    """Why a column is no sensor."""
    if values is None:
        return "text" if any(cells) else "empty"
    if counts_time(name, values):
        return "time-like"
    return "constant" if np.fmin.reduce(values) == np.fmax.reduce(values) else None


def _gaps(name: str, time: np.ndarray, lines: list[int]) -> list[str]:
    steps = np.diff(time)
    jumps = np.flatnonzero(steps > 1.9 * np.median(steps))
    if not 0 < len(jumps) < len(steps) / 50:
        return []
    return [f"{name} jumps {len(jumps)} time(s), first at line {lines[jumps[0] + 1]}: rows may be lost"]


def _is_binary(path: Path) -> bool:
    """Only to word the error of a file that is no table."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(_CONTROL.search(start)) and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _grid(path: Path, options: Namespace) -> Grid:
    try:
        return parse(path.read_text(options.encoding), options.skip_lines)
    except (ValueError, LookupError) as error:
        if _is_binary(path):
            raise ValueError(
                "It is a binary file of unknown kind. The formats are text tables, NPY, NPZ, MAT, sound "
                "(WAV, FLAC, MP3, OGG, AIFF and more), EDF, BDF, FIF, BrainVision's .vhdr and EEGLAB's .set."
            ) from error
        if isinstance(error, UnicodeError | LookupError):
            raise ValueError(
                f"Cannot read it as text ({error}). Pass --encoding, such as cp1252 or utf-16."
            ) from error
        raise


def read(path: Path, options: Namespace) -> Recording:
    grid = _grid(path, options)
    decimal, lines = options.decimal or decimal_mark(grid), [line for line, _ in grid.rows]
    cells = pd.DataFrame([row for _, row in grid.rows], dtype=object)
    if _SUMMARY.fullmatch(cells.iat[-1, 0]):
        raise ValueError(f"Line {lines[-1]} is a summary ({cells.iat[-1, 0]!r}), not a sample: remove it.")
    header, numeric = grid.header, grid.numeric
    sideways = header is None and len(numeric) > len(lines)  # a row for each sensor
    if sideways:
        cells, numeric = cells[numeric].T, list(range(len(lines)))
    default = "row" if sideways else "column"
    names = [name or f"{default} {j + 1}" for j, name in enumerate(header or [""] * cells.shape[1])]

    values = {j: _numbers(cells[j], decimal) for j in numeric}
    reasons = {j: why for j, name in enumerate(names) if (why := _reason(name, cells[j], values.get(j)))}
    used = chosen(options.columns, names) if options.columns else [j for j in values if j not in reasons]
    if text := [names[j] for j in used if j not in values]:
        raise ValueError(f"--columns names what holds no numbers: {', '.join(text)}.")
    notes = column_notes(names, used, reasons)
    if len(used) < 2:
        raise ValueError(f"At least two sensors are needed ({'; '.join(notes)}). Choose with --columns.")
    kept = [j for j, why in reasons.items() if j not in used and why in ("text", "time-like")]
    checked = used + [j for j in kept if j in values]  # a word among the times marks a row that is no sample
    for i, k in np.argwhere(np.isnan(np.column_stack([values[j] for j in checked]))):
        j, cell = checked[k], cells.iat[i, checked[k]]
        place = f"Line {lines[j]}, value {i + 1}" if sideways else f"Line {lines[i]}, {names[j]}"
        title = f" If the line is a title, pass --skip-lines {lines[0]}." if i == 0 and header is None else ""
        if not MISSING.fullmatch(cell):
            raise ValueError(f"{place}: {cell!r} is not a number like -1234{decimal}5.{title}")
        if j in used and not options.skip_missing:
            raise ValueError(f"{place}: a value is missing. --skip-missing leaves such samples out.{title}")
    notes += [
        note for j in kept if j in values and not sideways for note in _gaps(names[j], values[j], lines)
    ]

    def writers(sources: np.ndarray) -> dict[str, Writer]:
        table = pd.concat([cells[kept].map(_as_text).reset_index(drop=True), pd.DataFrame(sources.T)], axis=1)
        titles = [_as_text(names[j]) for j in kept] + [f"source{r + 1}" for r in range(len(sources))]
        write = partial(
            (table.T if sideways else table).to_csv,
            sep=grid.delimiter,
            decimal=decimal,
            header=header is not None and titles,
            index=False,
            na_rep="NaN",
            encoding=options.encoding.removesuffix("-sig"),
        )
        return {f"sources{path.suffix}": write}

    return Recording(np.stack([values[j] for j in used]), [names[j] for j in used], notes, writers)
