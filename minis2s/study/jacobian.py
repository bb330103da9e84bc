"""The Jacobian of one layer's state at a later step by its state at an earlier step.

BPTT never builds this matrix. It multiplies one row, the gradient, by each step's Jacobian in turn.
Here the loop's own backward pass does the same to many rows, so this works for any cell.

Shapes: R rows, H hidden units, D entries of a whole state (2·H in the LSTM: h, then c).
"""

from collections.abc import Callable

import numpy as np

from minis2s.backend import Array, zeros_like
from minis2s.layers.cell import split_gates
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.packing import plan_packing
from minis2s.layers.recurrent import backward_through_time
from minis2s.study.records import Record

DISTANCES = 8  # at which the report measures. They lie closer together where the curve bends
ITERATIONS = 20  # of Arnoldi's method; docs/report.md gives the error that is left
ROUNDING = 1e-12  # a share of a row's norm that float64's rounding can account for


def step_back(record: Record, weights: LoopWeights, step: int, dstate: Array) -> Array:
    """dstate · ∂state/∂previous, (R, D) → (R, D), by a loop over R copies of this one step."""
    cell, rows = record.cell, [step] * len(dstate)
    zx, previous = record.zx[rows], tuple(part[rows] for part in record.previous)
    _, cell_cache = cell.forward(zx, record.zh[rows], previous, **weights.cell)
    cache = LoopCache(plan_packing(np.ones(len(rows), int)), weights, zx, previous[0], [cell_cache])
    dy, dfinal = np.zeros_like(previous[0]), tuple(split_gates(dstate, len(cell.states)))
    _, _, dnext = backward_through_time(dy, dfinal, cache, cell, zeros_like(weights.cell), 0)
    return np.hstack([part[: len(rows)] for part in dnext])


def spectral_radii(record: Record, weights: LoopWeights) -> dict[str, Array] | None:
    """At some distances from the loop's last step, the Jacobian's largest |eigenvalue|.

    `blocks` has that of its block for h by h and, if the state has more, of that for c by c, and of
    the whole. To build each Jacobian would take minutes, so they are only multiplied by a few rows.
    """
    (steps, hidden), states = record.dh.shape, len(record.state)
    if steps == 1:
        return None
    distances = np.unique(np.geomspace(1, steps - 1, DISTANCES).round())

    # Each distance has a row for each block, which keeps only that block's entries.
    part = np.arange(states).repeat(hidden)
    blocks = [part == 0, part == 1, part >= 0] if states > 1 else [part == 0]
    kept = np.tile(blocks, (len(distances), 1))
    distance_of_row = distances.repeat(len(blocks))

    def times_jacobians(rows: Array) -> Array:
        rows = rows.copy()
        for gone in range(steps - 1):
            goes_on = distance_of_row > gone
            rows[goes_on] = step_back(record, weights, steps - 1 - gone, rows[goes_on])
        return rows * kept

    start = np.random.default_rng(0).standard_normal(len(part)) * kept
    radii = _largest_eigenvalues(times_jacobians, start).reshape(len(distances), len(blocks))
    return {"distances": distances, "blocks": radii.T}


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
