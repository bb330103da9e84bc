# MOVED
from minis2s.cells import BUILT_IN as BUILT_IN
from minis2s.cells import CELLS as CELLS
from minis2s.cells import find_cell as find_cell
from minis2s.cells import register_cell as register_cell
