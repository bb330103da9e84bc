"""The cells that a config can name. A saved model holds a cell's name, and never its code."""

from minis2s.errors import InputError
from minis2s.layers.cell import Cell
from minis2s.layers.cell_contract import check_description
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


def find_cell(name: str) -> Cell:
    if name not in CELLS:
        raise InputError(
            f"there is no cell {name!r}: --cell takes {', '.join(CELLS)}. For a cell of your own, "
            "give --cell-file, or call minis2s.register_cell first"
        )
    return CELLS[name]
