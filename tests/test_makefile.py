"""How `make` chooses a Python. Shell scripts stand in for the Pythons, so nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="needs make")

# It passes the test of its version or fails it, and copies itself into the environment it makes.
PYTHON = """#!/bin/sh
[ "$1" = -c ] && exit {status}
[ "$2" = venv ] || exit 0
[ "$3" = --clear ] && rm -rf .venv
mkdir -p .venv/bin && touch .venv/pyvenv.cfg && [ -f .venv/bin/python ] || cp "$0" .venv/bin/python
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name, status in (("python3", 1), ("python3.14", 0)):
        (tmp_path / name).write_text(PYTHON.format(status=status))
        (tmp_path / name).chmod(0o755)

    def make(*arguments):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(["make", *arguments], cwd=tmp_path, env=env, capture_output=True)

    return make


def test_a_python_that_is_too_old_is_named_and_leaves_nothing_behind(make, tmp_path):
    assert b"needs Python 3.10 or later" in make("test", "PYTHON=python3").stderr
    assert not (tmp_path / ".venv").exists()


def test_an_environment_of_an_old_python_is_replaced_by_one_of_a_newer(make, tmp_path):
    subprocess.run([tmp_path / "python3", "-m", "venv"], cwd=tmp_path, check=True)
    assert make("test").returncode == 0
    assert (tmp_path / ".venv/bin/python").read_text() == PYTHON.format(status=0)


def test_windows_keeps_its_programs_in_scripts(make):
    assert b".venv/Scripts/python -m pytest" in make("--dry-run", "test", "OS=Windows_NT").stdout
