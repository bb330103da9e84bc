"""A report as one page of HTML, and its views of one time loop. The files in page/ draw it."""

import base64
import html
import json
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import map_leaves
from minis2s.errors import InputError
from minis2s.model.search import Progress, ignore
from minis2s.study.jacobian import spectral_radii
from minis2s.study.loop import Loop
from minis2s.study.walk import walk

NOT_FINITE = "this model gives values that are not finite on this input"
SCRIPTS = ("draw", "flow", "tape", "walk", "maps", "sums", "main")


@dataclass(frozen=True, repr=False)
class Page:
    html: str

    def __repr__(self) -> str:
        return f"<a report of {len(self.html):,} characters; its text is in .html>"

    def _repr_html_(self) -> str:
        frame = 'title="Backpropagation report" sandbox="allow-scripts" width="100%" height="800"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(self.html)}"></iframe>'


def describe_loop(
    loop: Loop, uncut: Loop, unit: int, has_radii: bool, show_progress: Progress = ignore
) -> dict[str, Any]:
    """For a loop of one sequence. `uncut` is the same pass without truncation."""
    if not np.isfinite([uncut.record.state[0], uncut.record.dh]).all():
        raise InputError(NOT_FINITE)
    record, kind = loop.record.as_twin(loop.twin), loop.twin and loop.twin.name
    previous = map_leaves(np.copy, record.previous)
    other_zh, _ = record.cell.forward(
        record.zx.copy(), 1 - record.zh, previous, **loop.weights.cell
    )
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
        "radii": spectral_radii(loop.record, loop.weights) if has_radii else None,
        **walk(loop, uncut, unit, show_progress),
    }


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
