import ast
import json
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "minis2s"
LEVELS = [
    "version errors symbols",
    "atomic",
    "backend user_code",
    "layers",
    "cells",
    "model data gradcheck",
    "diagnosis translation",
    "training",
    "bench study exercises",
    "cli",
]


def rooms_imported(source, rooms):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, room, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "minis2s":
                    yield room if room in rooms else "__init__"


def test_imports_point_one_way():
    level = {name: k for k, names in enumerate(LEVELS) for name in names.split()}
    level["__init__"] = len(LEVELS)  # it imports from every room, so no room imports from it
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own in ("__init__", "__main__") or "handouts" in path.parts:  # a student runs those
            continue
        for other in rooms_imported(path.read_text(encoding="utf-8"), level):
            assert other == own or level[other] < level[own], f"{path} imports {other}"


def test_no_modules_import_each_other():
    """Not even for their annotations, or by way of others."""
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        found = imports[module] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    order = list(TopologicalSorter(imports).static_order())  # it raises an error at a cycle
    assert order.index("minis2s.layers.recurrent") < order.index("minis2s.layers.gpu_lstm")


def test_the_test_of_imports_sees_every_spelling():
    source = "import minis2s, minis2s.cli.train; from minis2s import layers, Seq2Seq"
    assert list(rooms_imported(source, {"cli", "layers"})) == [
        "__init__",
        "cli",
        "layers",
        "__init__",
    ]


def test_importing_the_package_loads_no_library_but_numpy():
    code = (
        "import sys, numpy; before = set(sys.modules); import minis2s;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert set(loaded) - sys.stdlib_module_names - {"numpy", "cython_runtime"} <= {
        "minis2s",
        *(name for name in loaded if name.startswith("_cython")),
    }


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_the_python_examples_of_a_page_run(page, trained_run, tmp_path, monkeypatch, capsys):
    if "import torch" in page.read_text(encoding="utf-8"):
        pytest.importorskip("torch", reason="PyTorch is not installed: no parity tests")
    shutil.copytree(trained_run, tmp_path / "runs/dates")  # any trained model will do
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "example"})
    assert capsys.readouterr().out


def prose(page):
    """The text of a page or a notebook, without its code."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings: lower case, no punctuation, hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


NOTEBOOK = ROOT / "docs/tutorial.ipynb"


@pytest.mark.parametrize("page", [*PAGES, NOTEBOOK], ids=lambda page: page.name)
def test_every_link_of_a_page_leads_to_a_file_and_a_heading(page):
    for target, anchor in relative_links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_links_every_page():
    readme, *others = PAGES
    linked = {target for target, _ in relative_links(readme)}
    assert {page.resolve() for page in [*others, NOTEBOOK]} <= linked
