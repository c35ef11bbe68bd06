"""Tables as people save them. Nothing here compiles."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxica.cli import tables
from jaxica.cli.arguments import parser

Y = (np.random.default_rng(0).laplace(size=(3, 120)) * [[1], [40], [3000]]).round(4)
NAMES = ["Fz", "T3", "Oz"]
TIME = np.arange(120) / 250


def text(delimiter=",", *, header=True, first=None, name="time", form="{:.4f}", decimal="."):
    rows = [[form.format(v).translate({46: decimal, 44: ",."[decimal == ","]}) for v in row] for row in Y.T]
    if first is not None:
        rows = [[str(cell), *row] for cell, row in zip(first, rows, strict=True)]
    rows = [[name] * (first is not None) + NAMES] * header + rows
    return "".join(delimiter.join(row) + "\n" for row in rows)


def changed(table, line, cells):
    lines = table.split("\n")
    lines[line - 1] = cells
    return "\n".join(lines)


@pytest.fixture
def read(tmp_path):
    def read(content, *options):
        path = content
        if not isinstance(content, Path):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tables.read(path, parser().parse_args(["identify", str(path), "--out", "-", *options]))

    return read


NAMED = {
    "commas": text(),
    "padded commas": text(" , "),
    "tabs": text("\t"),
    "spaces": text("   "),
    "decimal commas": text(";", decimal=","),
    "decimal commas and spaces": text(" ", decimal=","),
    "quoted decimal commas": text(form='"{:.4f}"', decimal=","),
    "thousands": text(";", form="{:,.4f}", decimal=","),
    "exponents": text(form="{:.12E}"),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "byte-order mark": "\ufeff" + text(),
    "title": "Subject 3, session 2\n\n" + text(first=TIME),
    "padded title": "Rate;250;;\n;;;\n" + text(";", first=range(120)),
    "title of as many words": "My first recording\n" + text(" "),
    "units": text(first=TIME).replace("\n", "\ns,mV,mV,mV\n", 1),
    "empty rows": text().replace("\n", "\n,,\n\n"),
    "trailing delimiter": text().replace("\n", ",\n"),
    "numpy's header": "# " + text(" "),
    "pandas' index": text(first=range(120), name=""),
    "R's row names": text(" ", first=range(1, 121), name=""),
    "clock": text(first=[f"2024-01-01 12:{k // 60:02}:{k % 60:02}" for k in range(120)]),
    "dates with dots": text(first=[f"{k % 28 + 1:02}.{k // 28 + 1:02}.2024" for k in range(120)]),
    "uneven time": text(first=np.cumsum(np.abs(Y[0])), name="Zeit"),
    "wrapping counter": text(first=np.arange(120) % 32, name="packet"),
    "shuffled index": text(first=np.argsort(Y[0]), name=""),
}


@pytest.mark.parametrize("kind", NAMED)
def test_named_tables(read, kind):
    recording = read(NAMED[kind])
    np.testing.assert_allclose(recording.y, Y, rtol=1e-12)
    assert recording.names == NAMES
    assert recording.notes[0] == "columns used: Fz, T3, Oz"


@pytest.mark.parametrize(
    "content",
    [
        text(header=False),
        text("\t", header=False, first=TIME),
        "A title\n" + text(";", header=False, decimal=","),
        pd.DataFrame(Y.T).to_csv(),
        pd.DataFrame(Y.T).to_csv(index=False),
        "time,400,500,600\n" + text(header=False, first=TIME),
        pd.DataFrame([TIME, *Y]).to_csv(index=False, header=False),
    ],
    ids=["bare", "time", "title", "numbered", "numbered alone", "numbers as names", "a row a sensor"],
)
def test_no_sample_is_lost_or_gained_without_names(read, content):
    np.testing.assert_allclose(read(content).y, Y, rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(text(), 7, "1,,3"), "Line 7, T3: a value is missing"),
        ("Title\n\n" + changed(text(), 2, "1,2,NaN"), "Line 4, Oz: a value is missing"),
        (changed(text(header=False), 1, "#DIV/0!,2,3"), "Line 1, column 1: a value is missing"),
        (changed(text(), 2, "about 1,2,3"), "Line 2, Fz: 'about 1' is not a number"),
        (changed(text(";", decimal=","), 9, "1.5;2;3"), "Line 9, Fz: '1.5' is not a number"),
        (changed(text(), 7, "1,2"), "Line 7 has 2 fields where the others have 3"),
        (changed(text(header=False), 1, "1,2"), "Line 1 has 2 fields"),
        (changed(text(" "), 7, "1 2 3 4"), "Line 7 has 4 fields"),
        (text(first=TIME) + "Summe,1,2,3", "Line 122, time: 'Summe'"),
        (text(first=["rest"] * 120) + "Total,1,2,3", "Line 122 is a summary"),
        (text(decimal=","), "commas are both delimiter and decimal"),
        ("a;b\n1,234;5,678\n9,012;345\n", "'1,234' may hold decimals or thousands. Pass --decimal"),
        (text().encode("utf-16"), "--encoding"),
        ("", "no table"),
        ("a,b\n", "no table"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_problems_name_their_place(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("decimal", ".,")
def test_every_digit_is_read(read, decimal):
    table = text(";", form="{:.35f}", decimal=decimal).replace(
        "\n", f"\n0{decimal}000000000000001234567;0;0\n", 1
    )
    assert read(table).y.tolist() == np.column_stack([[1.234567e-15, 0, 0], Y]).tolist()


def test_options_settle_what_is_ambiguous(read):
    doubtful = "a;b\n1,234;5,678\n9,012;345\n"
    assert read(doubtful, "--decimal", ",").y.tolist() == [[1.234, 9.012], [5.678, 345]]
    assert read(doubtful, "--decimal", ".").y.tolist() == [[1234, 9012], [5678, 345]]
    np.testing.assert_allclose(read(text().encode("utf-16"), "--encoding", "utf-16").y, Y)
    np.testing.assert_allclose(read("1 2\n" + text(), "--skip-lines", "1").y, Y)
    assert np.argwhere(np.isnan(read(changed(text(), 7, "1,,3"), "--skip-missing").y)).tolist() == [[1, 5]]


@pytest.mark.parametrize(("columns", "rows"), [("Oz,Fz", [2, 0]), ("3-4", [1, 2]), ("?z", [0, 2])])
def test_columns_can_be_chosen(read, columns, rows):
    np.testing.assert_allclose(read(text(first=TIME), "--columns", columns).y, Y[rows])
    with pytest.raises(ValueError, match="'5' is none of the 4 columns"):
        read(text(first=TIME), "--columns", columns + ",5")


def test_sources_keep_the_dialect_and_text_stays_text(read):
    recording = read(text(";", first=["=1+1"] * 120, name="@note", decimal=","))
    file = io.BytesIO()
    recording.writers(Y[:2])["sources.csv"](file)
    table = pd.read_csv(io.BytesIO(file.getvalue()), sep=";", decimal=",")
    assert list(table) == ["'@note", "source1", "source2"]
    assert set(table["'@note"]) == {"'=1+1"}
    np.testing.assert_allclose(table.iloc[:, 1:].T, Y[:2])


@pytest.mark.skipif("JAXICA_DATA" not in os.environ, reason="JAXICA_DATA names the folder of real recordings")
def test_real_tables(read):
    data = Path(os.environ["JAXICA_DATA"])
    truth = np.loadtxt(data / "foetal_ecg/foetal_ecg.dat")[:, 1:].T
    np.testing.assert_allclose(read(data / "foetal_ecg/foetal_ecg.dat").y, truth)
    np.testing.assert_allclose(read(data / "foetal_ecg/foetal_ecg_cr_tabs.dat").y, truth, atol=1e-4)
    assert "line 169" in read(data / "foetal_ecg/foetal_ecg_damaged.dat").notes[-1]
    headband = data / "tables/testmusemonitor.csv"
    truth = np.loadtxt(headband, delimiter=",", skiprows=1, usecols=range(21, 25)).T
    np.testing.assert_allclose(read(headband, "--columns", "RAW_*").y, truth)
