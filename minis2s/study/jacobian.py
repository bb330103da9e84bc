"""The Jacobian of one layer's state at a later step by its state at an earlier step.

BPTT never builds this matrix. It multiplies one row, the gradient, by each step's Jacobian in turn.
Here the cell's own backward pass does the same to many rows, so this works for any cell.

Shapes: R rows, H hidden units, D entries of a whole state (2·H in the LSTM: h, then c).
"""

from collections.abc import Callable

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import dzh_of
from minis2s.layers.cell import split_gates
from minis2s.study.records import ROUNDING, LayerRecord, sent_back

DISTANCES = 8  # at which the report measures. They lie closer together where the curve bends
ITERATIONS = 20  # of Arnoldi's method; docs/report.md gives the error that is left


def step_back(layer: LayerRecord, step: int, dstate: Array) -> Array:
    """dstate · ∂state/∂previous for one step, (R, D) → (R, D). The cell may write into dstate."""
    cell, rows = layer.cell, [layer.order[step]] * len(dstate)
    previous = tuple(part[rows] for part in layer.previous)
    _, cache = cell.forward(layer.zx[rows], layer.zh[rows], previous, **layer.own)
    returned = cell.backward(tuple(split_gates(dstate, len(cell.states))), cache)
    return np.concatenate(sent_back(dzh_of(cell, returned), returned.dprevious, layer.W_hh), axis=1)


def spectral_radii(layer: LayerRecord) -> dict[str, Array]:
    """At some distances from the layer's last step, the Jacobian's largest |eigenvalue|.

    "state" is that of the whole Jacobian, and "h" that of its block for h by h. To build each
    Jacobian of a wide layer would take minutes, so they are only multiplied by a few rows.
    """
    last, hidden = len(layer.order) - 1, layer.W_hh.shape[1]
    distances = np.unique(np.geomspace(1, last, DISTANCES).round())

    # Each distance has a row that keeps only the entries of h, and one that keeps all, if any more.
    size = hidden * len(layer.cell.states)
    blocks = np.arange(size) < np.unique([hidden, size])[:, None]
    kept = np.tile(blocks, (len(distances), 1))
    distance_of_row = distances.repeat(len(blocks))

    def times_jacobians(rows: Array) -> Array:
        rows = rows.copy()
        for gone in range(last):
            goes_on = distance_of_row > gone
            rows[goes_on] = step_back(layer, last - gone, rows[goes_on])
        return rows * kept

    start = np.random.default_rng(0).standard_normal(size) * kept
    radii = _largest_eigenvalues(times_jacobians, start).reshape(len(distances), len(blocks))
    return {"distances": distances, "h": radii[:, 0], "state": radii[:, -1]}


def _largest_eigenvalues(multiply: Callable[[Array], Array], row: Array) -> Array:
    """Arnoldi's method, for R matrices at once. `multiply` takes one row through each, (R, D).

    The rows v, v J, v J², … soon span the directions that J stretches most. J is projected onto
    an orthonormal basis of them, and that small matrix has nearly the same largest eigenvalue.
    """
    basis = np.zeros((len(row), ITERATIONS, row.shape[1]))
    images = np.zeros_like(basis)  # basis · J
    for k in range(ITERATIONS):
        before = np.linalg.norm(row, axis=1, keepdims=True)
        for _ in range(2):  # the second time removes what rounding left of the earlier rows
            row = row - (row[:, None] @ basis[:, :k].swapaxes(1, 2) @ basis[:, :k])[:, 0]
        norm = np.linalg.norm(row, axis=1, keepdims=True)
        # If only rounding is left, the basis is complete, and its other rows stay zero.
        np.divide(row, norm, out=basis[:, k], where=norm > ROUNDING * before)
        row = images[:, k] = multiply(basis[:, k])
    eigenvalues = np.linalg.eigvals(images @ basis.swapaxes(1, 2))
    largest: Array = abs(eigenvalues).max(axis=1)
    return largest
