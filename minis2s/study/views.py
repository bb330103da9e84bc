"""A report as one page of HTML, and its views of one time loop. The files in page/ draw it.

Shapes: R rows, H hidden units, D entries of a whole state (2·H in the LSTM: h, then c).
"""

import base64
import html
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import Array, map_leaves
from minis2s.diagnosis.sites import nudged_step
from minis2s.errors import InputError
from minis2s.model.search import Progress, ignore
from minis2s.study.loop import Loop
from minis2s.study.walk import walk

NOT_FINITE = "this model gives values that are not finite on this input"
SCRIPTS = ("draw", "flow", "tape", "walk", "maps", "sums", "main")
DISTANCES = 8  # at which the report measures. They lie closer together where the curve bends
ITERATIONS = 20  # of Arnoldi's method; docs/report.md gives the error that is left
ROUNDING = 1e-12  # a share of a row's norm that float64's rounding can account for


@dataclass(frozen=True, repr=False)
class Page:
    html: str

    def __repr__(self) -> str:
        return f"<a report of {len(self.html):,} characters; its text is in .html>"

    def _repr_html_(self) -> str:
        frame = 'title="Backpropagation report" sandbox="allow-scripts" width="100%" height="800"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(self.html)}"></iframe>'


def render(subject: str, data: dict[str, Any]) -> Page:
    def read(name: str) -> str:
        return (files(__package__) / "page" / name).read_text(encoding="utf-8")

    text = json.dumps(map_leaves(_plain, data), separators=(",", ":"))
    page = Template(read("page.html")).substitute(
        subject=subject,
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in SCRIPTS),
        data=text.replace("<", "\\u003c"),  # so that no text can close the element around it
    )
    return Page(page)


def _plain(value: Any) -> Any:
    """An array as lists, with numbers cut to seven digits."""
    if not isinstance(value, float | np.ndarray | np.generic):
        return value
    if not np.isfinite(value).all():
        raise InputError(NOT_FINITE)
    digits = [float(f"{number:.7g}") for number in np.ravel(value).tolist()]
    return np.reshape(digits, np.shape(value)).astype(np.asarray(value).dtype).tolist()


def describe_loop(
    loop: Loop, uncut: Loop, unit: int, has_radii: bool, show_progress: Progress = ignore
) -> dict[str, Any]:
    """For a loop of one sequence. `uncut` is the same pass without truncation."""
    if not np.isfinite([uncut.record.state[0], uncut.record.dh]).all():
        raise InputError(NOT_FINITE)
    record, kind = loop.record.as_twin(loop.twin), loop.twin and loop.twin.name
    own = loop.weights.cell
    other_zh, _ = nudged_step(record.cell, {}, record.zx, 1 - record.zh, record.previous, **own)
    # The gates go as float32 in base64, which takes half the room of decimal digits.
    gates = {gate: values.astype("<f4").tobytes() for gate, values in record.gates.items()}
    return {
        "kind": kind,  # the built-in cell that it equals
        "states": record.cell.states,
        "hidden": loop.hidden,
        "gates": {gate: base64.b64encode(values).decode() for gate, values in gates.items()},
        "cuts": loop.cuts,
        "callEnds": np.cumsum([call.packing.longest for call in loop.calls]) - 1,
        "usesZh": bool(kind) or not np.array_equal(other_zh, record.state),
        "radii": spectral_radii(loop) if has_radii else None,
        **walk(loop, uncut, unit, show_progress),
    }


def spectral_radii(loop: Loop) -> dict[str, Array] | None:
    """At some distances from the loop's last step, the Jacobian's largest |eigenvalue|.

    `blocks` has that for h by h and, if the state has more, those for c by c and for the whole.
    To build each Jacobian would take minutes, so they are only multiplied by a few rows.
    """
    (steps, hidden), states = loop.record.dh.shape, len(loop.cell.states)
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
            rows[goes_on] = loop.step_back(steps - 1 - gone, rows[goes_on])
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
