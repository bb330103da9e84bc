"""The cells of docs/cells.md, as a user would bring them."""

from minis2s.cells import CELLS
from tests.test_package import ROOT, examples

BLOCKS = examples(ROOT / "docs/cells.md")
CELL_SOURCES = {
    name: next(block for block in BLOCKS if f'register_cell("{name}"' in block)
    for name in ("leaky", "peephole", "layernorm")
}


def own_cell(name, old="", new=""):
    """Register the example, with one piece of its text replaced."""
    exec(edited(name, old, new), {})
    return CELLS[name]


def cell_options(folder, name, old="", new=""):
    """Save the example as a file, and return the options that choose it."""
    path = folder / f"{name}.py"
    path.write_text(edited(name, old, new), encoding="utf-8")
    return ["--cell-file", str(path), "--cell", name]


def edited(name, old, new):
    assert old in CELL_SOURCES[name]
    return CELL_SOURCES[name].replace(old, new, 1)
