"""The examples in the manual run. The blocks of one page share a namespace."""

import doctest
import re
from pathlib import Path

import pytest

from jaxica._src.algebra import limits

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem == "derivatives"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec"), {})


def test_docstring_examples():
    failed, attempted = doctest.testmod(limits)
    assert attempted
    assert not failed
