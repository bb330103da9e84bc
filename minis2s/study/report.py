"""`inspect`: one page of HTML about one pair's backward pass. The files in page/ draw it."""

import base64
import html
import json
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import Array, map_leaves
from minis2s.cells import BUILT_IN
from minis2s.errors import InputError, checked, require_at_least, require_between
from minis2s.model.config import INITIAL_RANGE
from minis2s.model.search import Progress, ignore, part_of
from minis2s.study.equations import FORWARD
from minis2s.study.jacobian import spectral_radii
from minis2s.study.pair import Model, Pair, Sentence
from minis2s.study.records import LayerRecord, input_gradient, record, sent_back
from minis2s.study.trace import SideTrace, Trace, as_trace
from minis2s.study.walk import Walk
from minis2s.training import run_folder

MAX_TOKENS = 100  # on each side; the finite differences take time as the square of this
PREDICTIONS = 5
RECORD_ROOM = 4  # a recorded pass takes about this many times the memory of a forward pass
NOT_FINITE = "this model gives values that are not finite on this pair"
SCRIPTS = ("draw", "flow", "walk", "maps", "sums", "main")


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
    show_progress: Progress = ignore,
) -> Page:
    """The report of `minis2s inspect`. It shows inline in a notebook, and its text is `.html`.

    `run` is the path of a run, a translator, or a `Seq2Seq`, whose sentences are lists of ids.
    """
    truncate = checked("truncate", truncate, int)
    require_at_least("truncate", truncate, 0)
    pair = Pair(run, source, target, device, MAX_TOKENS)
    translator, hidden = pair.translator, pair.translator.model.config.hidden
    if unit is not None:
        unit = checked("unit", unit, int)
        require_between("unit", unit, 0, hidden - 1)

    source_text = translator.source_vocab.decode(pair.source[1:-1])
    target_text = translator.target_vocab.decode(pair.target[1:-1])
    if pair.was_cut:
        pair.target.pop()  # the model never produced <eos>
    training = _training(Path(run)) if isinstance(run, str | os.PathLike) else {}

    data = _describe(pair, unit, truncate, show_progress)
    data["source"] = source if isinstance(source, str) else source_text
    data["target"] = target if isinstance(target, str) else target_text
    data["ownTranslation"] = target is None
    data["notices"] = _notices(pair, source, target, training)
    data["training"] = training or None
    return Page(_render(data))


def _describe(pair: Pair, unit: int | None, truncate: int, show: Progress) -> dict[str, Any]:
    all_tokens = np.ones((1, pair.steps))
    shown = record(pair, all_tokens, truncate)
    uncut = record(pair, all_tokens, truncate=0) if truncate else shown
    traced = as_trace(pair, shown, truncate)
    if not all(np.isfinite(part).all() for part in (traced.losses, *(one.dh for one in uncut))):
        raise InputError(NOT_FINITE)

    # On a long pair, these three take about 5, 20 and 75 per cent of the time.
    radii = [spectral_radii(layer) for layer in shown if layer.where.side == "encoder"]
    flows = _flows(pair, truncate, part_of(show, 5, 20, 100))
    walk = Walk(pair, shown, uncut, unit, part_of(show, 25, 75, 100))

    kind = pair.twin.name if pair.twin else None  # of the built-in cell that it equals
    cell = pair.twin.cell if pair.twin else pair.model.cell
    return {
        "model": pair.model.config.architecture(),
        "kind": kind,
        "states": cell.states,
        "truncate": truncate,
        "encoder": _side(traced.encoder, cell.gates),
        "decoder": _side(traced.decoder, cell.gates),
        "targets": traced.targets,
        "losses": traced.losses,
        "flow": flows,
        "radii": radii,
        "forward": FORWARD.get(kind or "", []),
        "equations": walk.equations,
        "walk": walk.steps(),
        "cellWeights": walk.cell_weights(),
        "attention": traced.attention,
        "predictions": _predictions(pair, traced),
    }


def _flows(pair: Pair, truncate: int, show_progress: Progress) -> list[dict[str, Any]]:
    """The gradient's norm on every path: for each output token's loss, and then for their sum."""
    choices = [*np.eye(pair.steps), np.ones(pair.steps)]  # each is a dlosses
    found = []
    for batch in pair.in_batches(choices, RECORD_ROOM, show_progress):
        layers = record(pair, np.array(batch), truncate)
        norms = {
            side: _norms([layer for layer in layers if layer.where.side == side], len(batch))
            for side in ("encoder", "decoder")
        }
        found += [map_leaves(itemgetter((..., copy)), norms) for copy in range(len(batch))]
    return found


def _norms(side: list[LayerRecord], copies: int) -> dict[str, Array]:
    """Each array has the copies on its last axis.

    dh        [layer and direction, token]         all that reaches a step's h
    dnext     [layer and direction, state, token]  what comes back from the step after
    dinitial  [layer and direction, state]         what the step of the first token sends back
    shares    [layer and direction, token]         what a step adds to dW_hh
    dx        [layer, token]                       what a layer sends down
    dy        [token]                              what comes down to the top layer
    """

    def norm(rows: Any) -> Array:
        """(..., tokens · copies, features) → (..., tokens, copies)"""
        norms: Array = np.linalg.norm(rows, axis=-1)
        return norms.reshape(*norms.shape[:-1], -1, copies)

    top = side[-1].where.layer
    sent = [sent_back(layer.dzh, layer.dprevious, layer.W_hh) for layer in side]
    return {
        "dh": norm([layer.dh for layer in side]),
        "dnext": norm([layer.dnext for layer in side]),
        "dinitial": norm(sent)[:, :, 0],
        # A share is the outer product dzhᵀ h_prev, whose norm is the product of their norms.
        "shares": np.array([norm(layer.dzh) * norm(layer.previous[0]) for layer in side]),
        "dx": np.array([norm(input_gradient(side, depth)) for depth in range(top + 1)]),
        "dy": norm(np.hstack([layer.dy for layer in side if layer.where.layer == top])),
    }


def _side(side: SideTrace, gates: tuple[str, ...]) -> dict[str, Any]:
    """The gates go as float32 in base64, which takes half the room of decimal digits."""
    known = {gate: side.values[gate].astype("<f4") for gate in gates if gate in side.values}
    maps = {gate: base64.b64encode(values.tobytes()).decode() for gate, values in known.items()}
    return {"tokens": side.tokens, "layers": side.layers, "gates": maps}


def _predictions(pair: Pair, traced: Trace) -> list[dict[str, Any]]:
    """At each step, the target's probability and the most probable tokens."""
    tokens = pair.translator.target_vocab.tokens
    found = []
    for p, target in zip(traced.probabilities, pair.target[1:], strict=True):
        best = np.argsort(-p)[:PREDICTIONS]
        guesses = [(tokens[k], p[k]) for k in best]
        found.append({"p": p[target], "right": best[0] == target, "best": guesses})
    return found


def _training(run: Path) -> dict[str, Any]:
    """What a run folder tells of how its model was trained. A weight file tells nothing."""

    def finite(line: dict[str, Any]) -> dict[str, Any]:
        numbers = {name: value for name, value in line.items() if isinstance(value, int | float)}
        return {name: value for name, value in numbers.items() if math.isfinite(value)}

    if not run.is_dir():
        return {}
    recipe = {}
    with suppress(InputError):  # the model is whole, so a damaged checkpoint need not stop a report
        if saved := run_folder.read_saved(run):
            recipe = asdict(saved.recipe)
    return {
        "epochs": [finite(line) for line in run_folder.read_metrics(run)],
        "steps": [finite(line) for line in run_folder.read_steps(run)],
        **{name: recipe.get(name, 0) for name in ("clip", "truncate", "plant")},
    }


def _notices(
    pair: Pair, source: Sentence, target: Sentence | None, training: dict[str, Any]
) -> list[str]:
    """What a reader must know about the model and the pair, before trusting the pictures."""
    translator, name = pair.translator, pair.model.config.cell
    found = []
    # The largest weights start at the very edge of their range, so training soon moves one out.
    weights = [w for layer in pair.model.params.tree.recurrent for w in (layer.ih, layer.hh)]
    if all(abs(linear.weight).max() <= INITIAL_RANGE for linear in weights):
        found.append(
            f"This model looks untrained: its recurrent weights are all still within "
            f"±{INITIAL_RANGE}, where they start. Its output means nothing, but its gradients are "
            "those that training begins with."
        )
    if pair.was_cut:
        found.append(f"The output never ended, so it is cut at the limit of {pair.steps} tokens.")
    if translator.source_vocab.reverse:
        found.append("This model reads its source backwards, so the encoder starts at the end.")
    sides = ("source", source, translator.source_vocab), ("target", target, translator.target_vocab)
    for side, sentence, vocabulary in sides:
        if isinstance(sentence, str) and (unknown := vocabulary.unknown_in(sentence)):
            tokens = ", ".join(f"“{token}”" for token in dict.fromkeys(unknown))
            found.append(f"The {side} vocabulary does not have {tokens}, so <unk> stands there.")

    if pair.twin and name not in BUILT_IN:
        ours = pair.twin.name.upper()
        found.append(
            f"The cell “{name}” has the same forward pass as the built-in {ours}, so this page "
            f"shows the {ours}'s gates and equations. The gradients come from your backward pass."
        )
        if pair.twin.name == "lstm":
            found[-1] += " If that returns no dstate, dc is worked out from your dh and dc_next."
    if plant := training.get("plant"):
        found.append(
            f"This model was trained with the planted bug “{plant}”, so its updates used "
            "wrong gradients. The gradients of this pair are computed without the bug."
        )
    if chunk := training.get("truncate"):
        found.append(
            f"This model was trained with truncated BPTT, in chunks of {chunk}. To see "
            f"the gradients that training used, give inspect --truncate {chunk}."
        )
    return found


def _render(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (files(__package__) / "page" / name).read_text(encoding="utf-8")

    text = json.dumps(map_leaves(_plain, data), separators=(",", ":"))
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in SCRIPTS),
        data=text.replace("<", "\\u003c"),  # so that no text can close the element around it
    )


def _plain(value: Any) -> Any:
    """An array as lists, with numbers cut to seven digits."""
    if isinstance(value, np.ndarray | np.generic):
        return map_leaves(_plain, value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(NOT_FINITE)
    return float(f"{value:.7g}") if isinstance(value, float) else value
