"""What a cell must be and do, checked with messages that name the mistake."""

from minis2s.errors import InputError
from minis2s.layers.cell import Cell


def check_description(cell: Cell) -> None:
    if not isinstance(cell, Cell):
        raise InputError(f"expected a minis2s.layers.Cell, not {type(cell).__name__}")
    names = [*cell.gates, *cell.states]
    if not cell.gates or tuple(cell.states[:1]) != ("h",) or len(set(names)) < len(names):
        raise InputError(
            "a cell needs at least one gate, h as its first state, and no name twice; this one has "
            f"gates {cell.gates} and states {cell.states}"
        )
