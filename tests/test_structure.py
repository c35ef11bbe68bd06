"""The order of the folders, as `docs/architecture.md` gives it."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "jaxica" / "_src"
ORDER = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_folder_imports_only_those_below_it():
    loose = [path.stem for path in SOURCE.glob("[a-z]*.py")]
    assert len(loose) <= 4
    assert sorted(ORDER) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    for path in SOURCE.rglob("*.py"):
        folder = path.relative_to(SOURCE).parts[0]
        allowed = loose + (ORDER[ORDER.index(folder) :] if folder in ORDER else [])
        for name in imports(path):
            if name.startswith("jaxica"):
                assert name.startswith("jaxica._src.") and name.split(".")[2] in allowed, (path, name)


def test_only_execution_touches_the_inside_of_jax():
    for path in (ROOT / "jaxica").rglob("*.py"):
        inside = re.findall(
            r"jax\.(?:_src|core|extend|interpreters|custom_batching)", path.read_text("utf-8")
        )
        assert not inside or "execution" in path.parts, path
