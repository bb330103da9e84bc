"""The cells that a config can name. A saved model holds a cell's name, and never its code."""

from minis2s.errors import InputError
from minis2s.layers.cell import Cell
from minis2s.layers.gru import GRU
from minis2s.layers.lstm import LSTM
from minis2s.layers.rnn import RNN

BUILT_IN = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
CELLS = dict(BUILT_IN)


def register_cell(name: str, cell: Cell) -> None:
    """Let `cell=name` mean this cell, in configs, in training and in the models that are loaded."""
    if name in BUILT_IN:
        raise InputError(f"{name} is built in: give your cell another name")
    check_description(cell)
    CELLS[name] = cell


def check_description(cell: Cell) -> None:
    if not isinstance(cell, Cell):
        raise InputError(f"expected a minis2s.layers.Cell, not {type(cell).__name__}")
    names = [*cell.gates, *cell.states]
    if not cell.gates or tuple(cell.states[:1]) != ("h",) or len(set(names)) < len(names):
        raise InputError(
            "a cell needs at least one gate, h as its first state, and no name twice; this one has "
            f"gates {cell.gates} and states {cell.states}"
        )


def find_cell(name: str) -> Cell:
    if name not in CELLS:
        raise InputError(
            f"there is no cell {name!r}: --cell takes {', '.join(CELLS)}. For a cell of your own, "
            "give --cell-file, or call minis2s.register_cell first"
        )
    return CELLS[name]
