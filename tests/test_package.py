import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LEVELS = [
    "errors symbols early_interrupt",
    "arguments",
    "backend user_code",
    "layers",
    "model data gradcheck",
    "diagnosis translation",
    "training",
    "bench study",
    "cli",
]


def test_imports_point_one_way():
    level = {name: k for k, names in enumerate(LEVELS) for name in names.split()}
    for path in (ROOT / "minis2s").glob("*/*.py"):
        own = path.parent.name
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("minis2s."):
                other = node.module.split(".")[1]
                assert other == own or level[other] < level[own], f"{path} imports {other}"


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
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/dates").symlink_to(trained_run)  # any trained model will do
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "example"})
    assert capsys.readouterr().out
