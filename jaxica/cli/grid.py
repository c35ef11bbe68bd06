"""From a table's text to its cells: the delimiter, the header and the spelling of numbers."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxica.cli.recording import TIME_NAME

type Row = tuple[int, list[str]]
"""A line's number and its cells."""

MISSING = re.compile(r"(?i)|nan?|n/a|null|none|[-–—?.]+|#(n/a|name\?|[a-z/0]+!)|[+-]?inf(inity)?")
NUMBER = re.compile(r"[+\-−]?(\d+([.,'’ \u00a0\u202f]\d{3})*([.,]\d+|\.)?|[.,]\d+)([eE][+\-−]?\d+)?")
_SAMPLED = 1000  # rows that decide the layout; every row is then held to it


class Grid(NamedTuple):
    header: list[str] | None
    rows: list[Row]
    """All of one width."""
    numeric: list[int]
    """The columns that hold numbers."""
    delimiter: str


def sample(items: Sequence) -> Sequence:
    return items[:: len(items) // _SAMPLED + 1]


def _split(lines: Sequence[str], delimiter: str) -> list[Row]:
    """The rows that hold anything."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [row for row in rows if any(row[1])]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} is not a row of a table: {error}.") from error


def _delimiter(lines: Sequence[str]) -> str:
    lines = sample([line for line in lines if line.strip() and not line.startswith("#")])
    for mark in ";|\t":
        if sum(mark in line.strip() for line in lines) > len(lines) / 2:
            return mark

    def numbers(mark: str) -> float:
        cells = [cell for _, row in _split(lines, mark) if len(row) > 1 for cell in row if cell]
        return sum(bool(NUMBER.fullmatch(cell)) and " " not in cell for cell in cells) / max(len(cells), 1)

    return max(", ", key=numbers)


def _holds_numbers(cells: Sequence[str]) -> bool:
    kinds = [bool(NUMBER.fullmatch(cell)) for cell in cells if not MISSING.fullmatch(cell)]
    return sum(kinds) > len(kinds) / 2


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not MISSING.fullmatch(cells[0])


def _is_data(cells: list[str], numeric: list[int]) -> bool:
    """True for a damaged row too, so that it is reported and not taken for a title."""
    if TIME_NAME.fullmatch(cells[0]) or _is_comment(cells):
        return False
    filled = [cell for cell in cells if not MISSING.fullmatch(cell)]
    numbers = sum(bool(NUMBER.fullmatch(cells[j])) for j in numeric if j < len(cells))
    whole = len(cells) > numeric[-1] and numbers >= len(numeric) / 2
    return whole or (numbers > 0 and all(map(NUMBER.fullmatch, filled)))


def _numbered(cells: list[str], following: list[str]) -> bool:
    """Whether a row only numbers the columns, as pandas does when they have no names."""
    index = [""] * (cells[0] == "")
    counts = any(
        cells == index + [str(j + first) for j in range(len(following) - len(index))] for first in (0, 1)
    )
    return counts and not all(cell.lstrip("-").isdecimal() for cell in following)


def _header(above: list[Row], width: int, delimiter: str) -> list[str] | None:
    """Among titles and units, the row with the most different names."""
    candidates = [[cells[0].lstrip("# "), *cells[1:]] for _, cells in above]
    if delimiter == " ":  # a name may be followed by its unit, and any title splits into words
        candidates = [re.findall(r"\S+(?: [(\[]\S*[)\]])?", " ".join(cells)) for cells in candidates]
        candidates = [cells for cells in candidates if len(cells) <= width]
    candidates = [cells for cells in candidates if len(cells) >= width - 1 and sum(map(bool, cells)) > 1]
    best = max(reversed(candidates), key=lambda cells: len(set(cells)), default=None)
    return best if best is None or len(best) >= width else ["", *best]  # R does not name its row names


def parse(text: str, skip: int) -> Grid:
    lines = [""] * skip + text.split("\n")[skip:]
    delimiter = _delimiter(lines)
    rows = _split(lines, delimiter)
    typical = [cells for _, cells in sample(rows) if not _is_comment(cells)]
    width = Counter(map(len, reversed(typical))).most_common(1)[0][0] if typical else 0
    typical = [cells for cells in typical if len(cells) == width]
    numeric = [j for j, cells in enumerate(zip(*typical, strict=True)) if _holds_numbers(cells)]
    starts = (k for k, (_, cells) in enumerate(rows) if _is_data(cells, numeric))
    if len(numeric) < 2 or (start := next(starts, None)) is None:
        raise ValueError("Found no table with two or more columns of numbers.")
    start += _numbered(rows[start][1], rows[-1][1])
    header = _header(rows[:start], width, delimiter)
    body = [row for row in rows[start:] if not _is_comment(row[1])]

    line, named = rows[start - 1][0], sum(map(bool, rows[start - 1][1])) if start else 0
    if delimiter == "," and 1 < named < width - 1 and not header and "." not in "".join(body[0][1]):
        raise ValueError(
            f"Line {line} has {named} names for {width} fields. If commas are both delimiter and decimal "
            f"mark, save it with semicolons; if the line is a title, pass --skip-lines {line}."
        )
    for line, cells in body:
        if len(cells) != width:
            if len(cells) <= numeric[-1] or any(cells[max(width, len(header or ())) :]):
                raise ValueError(f"Line {line} has {len(cells)} fields where the others have {width}.")
            cells[:] = (cells + [""] * width)[:width]
    return Grid(header and header[:width], body, numeric, delimiter)


def decimal_mark(grid: Grid) -> str:
    """The mark that some number can only be using for decimals."""
    cells = [(line, row[j]) for line, row in sample(grid.rows) for j in grid.numeric]
    votes: Counter[str] = Counter()
    doubt = None
    for line, cell in cells:
        if not NUMBER.fullmatch(cell) or not (marks := re.findall("[.,]", cell)):
            continue
        if marks.count(marks[-1]) > 1:
            votes["," if marks[-1] == "." else "."] += 1
        elif not re.fullmatch(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}", cell):
            votes[marks[-1]] += 1
        elif marks[0] == "," or grid.delimiter == ";":
            doubt = doubt or f"Line {line}: {cell!r} may hold decimals or thousands."
    if doubt and not votes:
        raise ValueError(f"{doubt} Pass --decimal . or --decimal , to say which mark is decimal.")
    return max(".,", key=votes.__getitem__)
