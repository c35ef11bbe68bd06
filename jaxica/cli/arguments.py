"""The commands and their options."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from jaxica import __version__
from jaxica._src.algebra.limits import METHODS
from jaxica._src.statistics.tiles import Tiles


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _count(text: str) -> int | str:
    return text if text == "auto" else _positive(text)


def _axes(text: str) -> tuple[int, ...]:
    axes = tuple(_positive(part) - 1 for part in text.split(","))
    if len(axes) != 2 or axes[0] == axes[1]:
        raise argparse.ArgumentTypeError(f"expected two different axes, such as 1,2, not {text!r}")
    return axes


def _statistics(text: str) -> str | Tiles:
    if tiles := re.fullmatch(r"(\d+)x(\d+)", text):
        return Tiles(int(tiles[1]), int(tiles[2]))
    if text not in ("cumulant", "spectra", "envelopes"):
        raise argparse.ArgumentTypeError("expected cumulant, spectra, envelopes, or tiles such as 20x8")
    return text


def _file_options(command: argparse.ArgumentParser, out: str, about: str) -> None:
    add = command.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a text table, NPY, NPZ, MAT, sound or EEG. Mono sound files are the sensors of one recording",
    )
    add("--sources", type=_count, default="auto", metavar="R", help="the number of sources (default: count)")
    add("--out", type=Path, required=True, metavar=out, help=about)
    add("--force", action="store_true", help="replace existing output")
    add("--plot", type=Path, nargs="?", const=True, metavar="PICTURE", help="draw the first mixture")
    add("--statistics", type=_statistics, default="cumulant", help="spectra, envelopes, or STRETCHESxBANDS")
    add("--method", choices=METHODS, help="as in jaxica.identify. Sound uses jaxica.audio unless it is given")
    add("--refine", choices=("auto", "none", "cumulant", "likelihood"), default="auto", help="as in identify")

    add = command.add_argument_group("reading").add_argument
    add("--columns", metavar="LIST", help="the sensors to use, by name or number: 2-5,8 or 'RAW_*'")
    add("--skip-missing", action="store_true", help="leave out the samples that have a missing value")
    add("--variable", metavar="NAME", help="of an NPZ or MAT file: y, EEG.data, or 'frame_*' to join in time")
    add("--axes", type=_axes, metavar="SENSORS,SAMPLES", help="those axes of an array, counted from 1")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, '.' or ','")
    add("--encoding", default="utf-8-sig", help="a table's encoding, such as cp1252 (default: UTF-8)")
    add("--skip-lines", type=_positive, default=0, metavar="N", help="ignore a table's first N lines")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="jaxica",
        description="Independent component analysis, even with more sources than sensors.",
        epilog="Exit code: 0 all ok, 1 a file could not be used, 2 wrong options, 3 some mixture is not ok.",
    )
    top.add_argument("--version", action="version", version=f"jaxica {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about, epilog=top.epilog)

    _file_options(command("identify", "find the mixing matrices"), "RESULT.npz", "the result file")
    _file_options(command("separate", "write the sources"), "FOLDER", "for the sources")
    command("demo", "identify a simulated batch").add_argument(
        "--mixtures", type=_positive, default=256, metavar="N", help="the size of the batch (default: 256)"
    )
    return top
