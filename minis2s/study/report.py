"""`inspect`: one page of HTML about one pair's backward pass. The files in page/ draw it."""

import base64
import html
import json
import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError, require_at_least
from minis2s.study.equations import FORWARD
from minis2s.study.flow import flows
from minis2s.study.notices import notices
from minis2s.study.pair import Model, Sentence, open_pair, whole_number
from minis2s.study.records import record
from minis2s.study.runner import PairRunner
from minis2s.study.trace import SideTrace, Trace, as_trace
from minis2s.study.training_log import read_training_log
from minis2s.study.walk import Walk

MAX_TOKENS = 100  # on each side; the finite differences take time as the square of this
PREDICTIONS = 5
SCRIPTS = ("draw", "charts", "network", "flow", "walk", "maps", "training", "main")


@dataclass(frozen=True, repr=False)
class Page:
    html: str

    def __repr__(self) -> str:
        return f"<a report of {len(self.html):,} characters; its text is in .html>"

    def _repr_html_(self) -> str:
        frame = 'title="Backpropagation report" sandbox="allow-scripts" width="100%" height="800"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(self.html)}"></iframe>'


def inspect(
    run: Model,
    source: Sentence,
    target: Sentence | None = None,
    *,
    unit: int | None = None,
    truncate: int = 0,
    device: str = "cpu",
) -> Page:
    """The report of `minis2s inspect`. It shows inline in a notebook, and its text is `.html`.

    `run` is the path of a run, a translator, or a `Seq2Seq`, whose sentences are lists of ids.
    """
    require_at_least("truncate", whole_number("truncate", truncate), 0)
    pair = open_pair(run, source, target, device, MAX_TOKENS)
    translator, hidden = pair.translator, pair.translator.model.config.hidden
    if unit is not None and not 0 <= whole_number("unit", unit) < hidden:
        raise InputError(f"unit must be from 0 to {hidden - 1}, not {unit}")

    source_text = translator.source_vocab.decode(pair.source[1:-1])
    target_text = translator.target_vocab.decode(pair.target[1:-1])
    if pair.was_cut:
        pair = pair._replace(target=pair.target[:-1])  # the model never produced <eos>
    runner = PairRunner(pair)
    log = read_training_log(Path(run)) if isinstance(run, str | os.PathLike) else None

    data = _describe(runner, unit, truncate)
    data["source"] = source if isinstance(source, str) else source_text
    data["target"] = target if isinstance(target, str) else target_text
    data["ownTranslation"] = target is None
    data["notices"] = notices(runner, source, target, log)
    data["training"] = log._asdict() if log else None
    return Page(_render(data))


def _describe(runner: PairRunner, unit: int | None, truncate: int) -> dict[str, Any]:
    all_tokens = np.ones(len(runner.fed))
    shown = record(runner, all_tokens, truncate)
    uncut = record(runner, all_tokens, truncate=0) if truncate else shown
    traced = as_trace(runner, shown)
    if not np.isfinite(traced.losses).all():
        raise _not_finite()
    walk = Walk(runner, shown, uncut, unit)
    kind = runner.twin.name if runner.twin else None  # of the built-in cell that it equals
    cell = runner.twin.cell if runner.twin else runner.cell
    return {
        "model": runner.model.config.architecture(),
        "kind": kind,
        "states": cell.states,
        "truncate": truncate,
        "encoder": _side(traced.encoder, cell.gates),
        "decoder": _side(traced.decoder, cell.gates),
        "targets": traced.targets,
        "losses": traced.losses,
        "flow": flows(runner, truncate),
        "forward": FORWARD.get(kind or "", []),
        "equations": walk.equations,
        "walk": walk.steps(),
        "cellWeights": walk.cell_weights(),
        "attention": traced.attention,
        "predictions": _predictions(runner, traced),
    }


def _side(side: SideTrace, gates: tuple[str, ...]) -> dict[str, Any]:
    maps = {gate: _as_float32(side.values[gate]) for gate in gates if gate in side.values}
    return {"tokens": side.tokens, "layers": side.layers, "gates": maps}


def _as_float32(array: Array) -> str:
    """In base64, which takes half the room of decimal digits."""
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def _predictions(runner: PairRunner, traced: Trace) -> list[dict[str, Any]]:
    """At each step, the target's probability and the most probable tokens."""
    tokens = runner.pair.translator.target_vocab.tokens
    found = []
    for p, target in zip(traced.probabilities, runner.pair.target[1:], strict=True):
        best = np.argsort(-p)[:PREDICTIONS]
        guesses = [(tokens[k], p[k]) for k in best]
        found.append({"p": p[target], "right": best[0] == target, "best": guesses})
    return found


def _render(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (files(__package__) / "page" / name).read_text(encoding="utf-8")

    try:
        text = json.dumps(_plain(data), separators=(",", ":"), allow_nan=False)
    except ValueError:
        raise _not_finite() from None
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in SCRIPTS),
        data=text.replace("<", "\\u003c"),  # so that no text can close the element around it
    )


def _plain(value: Any) -> Any:
    """Lists and dicts, with numbers cut to seven digits."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _not_finite() -> InputError:
    return InputError("this model gives values that are not finite on this pair")
