"""`inspect`: one page of HTML about one pair's backward pass. The files in page/ draw it."""

import base64
import html
import json
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.cells import BUILT_IN
from minis2s.errors import InputError, checked, require_at_least, require_between
from minis2s.model.config import INITIAL_RANGE
from minis2s.model.seq2seq import Seq2Seq
from minis2s.study.equations import FORWARD
from minis2s.study.flow import flows
from minis2s.study.pair import Model, Sentence, open_pair
from minis2s.study.records import record
from minis2s.study.runner import PairRunner
from minis2s.study.trace import SideTrace, Trace, as_trace
from minis2s.study.walk import Walk
from minis2s.training import run_folder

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
    truncate = checked("truncate", truncate, int)
    require_at_least("truncate", truncate, 0)
    pair = open_pair(run, source, target, device, MAX_TOKENS)
    translator, hidden = pair.translator, pair.translator.model.config.hidden
    if unit is not None:
        unit = checked("unit", unit, int)
        require_between("unit", unit, 0, hidden - 1)

    source_text = translator.source_vocab.decode(pair.source[1:-1])
    target_text = translator.target_vocab.decode(pair.target[1:-1])
    if pair.was_cut:
        pair = pair._replace(target=pair.target[:-1])  # the model never produced <eos>
    runner = PairRunner(pair)
    training = _training(Path(run)) if isinstance(run, str | os.PathLike) else {}

    data = _describe(runner, unit, truncate)
    data["source"] = source if isinstance(source, str) else source_text
    data["target"] = target if isinstance(target, str) else target_text
    data["ownTranslation"] = target is None
    data["notices"] = _notices(runner, source, target, training)
    data["training"] = training or None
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
    runner: PairRunner, source: Sentence, target: Sentence | None, training: dict[str, Any]
) -> list[str]:
    """What a reader must know about the model and the pair, before trusting the pictures."""
    translator, name = runner.pair.translator, runner.model.config.cell
    found = []
    if _looks_untrained(runner.model):
        found.append(
            f"This model looks untrained: its recurrent weights are all still within "
            f"±{INITIAL_RANGE}, where they start. Its output means nothing, but its gradients are "
            "those that training begins with."
        )
    if runner.pair.was_cut:
        found.append(
            f"The model did not end its translation, so it was cut at the limit of "
            f"{len(runner.fed)} tokens."
        )
    if translator.source_vocab.reverse:
        found.append("This model reads its source backwards, so the encoder starts at the end.")
    sides = ("source", source, translator.source_vocab), ("target", target, translator.target_vocab)
    for side, sentence, vocabulary in sides:
        if isinstance(sentence, str) and (unknown := vocabulary.unknown_in(sentence)):
            tokens = ", ".join(f"“{token}”" for token in dict.fromkeys(unknown))
            found.append(f"The {side} vocabulary does not have {tokens}, so <unk> stands there.")

    if runner.twin and name not in BUILT_IN:
        ours = runner.twin.name.upper()
        found.append(
            f"The cell “{name}” has the same forward pass as the built-in {ours}, so this page "
            f"shows the {ours}'s gates and equations. The gradients come from your backward pass."
        )
        if runner.twin.name == "lstm":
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


def _looks_untrained(model: Seq2Seq) -> bool:
    """The largest weights start at the very edge of their range, so training soon moves one out."""
    layers = model.params.tree.recurrent
    weights = [linear.weight for layer in layers for linear in (layer.ih, layer.hh)]
    return all(abs(weight).max() <= INITIAL_RANGE for weight in weights)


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
