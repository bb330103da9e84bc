"""table[ids[k]] += rows[k] for every k, also where an id repeats: np.add.at(table, ids, rows)."""

import numpy as np

from minis2s.backend.arrays import Array
from minis2s.backend.cuda import Kernel, by_device

SCATTER_ADD = Kernel(__file__, "scatter_add")


def plain_scatter_add(table: Array, ids: Array, rows: Array) -> None:
    """NumPy has a fast loop for this in one dimension only, so each entry gets its own index."""
    if not table.flags.c_contiguous:
        np.add.at(table, ids, rows)
        return
    width = table.shape[1]
    entries = ids[:, None] * np.int64(width) + np.arange(width)
    np.add.at(table.reshape(-1), entries.reshape(-1), rows.reshape(-1))


def fused_scatter_add(table: Array, ids: Array, rows: Array) -> None:
    SCATTER_ADD.over_entries(rows.size, table, ids, rows, rows.size, table.shape[1])


scatter_add = by_device(plain_scatter_add, fused_scatter_add)
