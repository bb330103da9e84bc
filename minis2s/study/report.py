"""`inspect`: the report of one pair's backward pass through the built-in model."""

import math
import os
from contextlib import suppress
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from minis2s.backend import Array, map_leaves
from minis2s.cells import BUILT_IN
from minis2s.errors import InputError
from minis2s.model.budget import bytes_needed, in_batches
from minis2s.model.config import INITIAL_RANGE
from minis2s.model.search import Progress, ignore, part_of
from minis2s.study.loop import checked_index
from minis2s.study.tape import row_norms
from minis2s.study.trace import SIDES, Model, Pair, Sentence, Taped, Trace, as_trace
from minis2s.study.views import Page, describe_loop, render
from minis2s.study.walk import busiest_unit
from minis2s.training import run_folder

MAX_TOKENS = 100  # on each side; the report takes time as the square of this
PREDICTIONS = 5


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
    pair = Pair(run, source, target, device, MAX_TOKENS)
    source_vocab, target_vocab = pair.translator.source_vocab, pair.translator.target_vocab
    if unit is not None:
        unit = checked_index("unit", unit, pair.model.config.hidden)
    source_ids, target_ids = pair.source[1:-1], pair.target[1:-1]
    if pair.was_cut:
        pair.target.pop()  # the model never produced <eos>

    data = _describe(pair, unit, truncate, show_progress)
    data["source"] = source if isinstance(source, str) else source_vocab.decode(source_ids)
    data["target"] = target if isinstance(target, str) else target_vocab.decode(target_ids)
    data["ownTranslation"] = target is None
    data["training"] = _training(run)
    data["notices"] = _notices(pair, source, target, data)
    return render("one sentence pair", data)


def _describe(pair: Pair, unit: int | None, truncate: int, show: Progress) -> dict[str, Any]:
    all_tokens = np.ones((1, pair.steps))
    shown = pair.record(all_tokens, truncate)
    uncut = pair.record(all_tokens, truncate=0) if truncate else shown
    traced = as_trace(pair, shown)

    loops = []
    whole = uncut["encoder"].loops | uncut["decoder"].loops
    for k, (where, loop) in enumerate((shown["encoder"].loops | shown["decoder"].loops).items()):
        # A layer keeps one unit on both sides, so that its gradient can be followed throughout.
        layer = [other for at, other in whole.items() if at.layer == where.layer]
        own_unit = busiest_unit(layer) if unit is None else unit
        progress = part_of(show, k, 1, 2 * len(whole))  # the loops take about half of the time
        view = describe_loop(loop, whole[where], own_unit, where.side == "encoder", progress)
        place = {"name": f"{where.side}, layer {where.name}", **where._asdict()}
        loops.append(view | place | {"tokens": getattr(traced, where.side).tokens})

    sides = {side: getattr(traced, side) for side in SIDES}
    return {
        "model": pair.model.config.architecture(),
        "truncate": truncate,
        "loops": loops,
        **{side: {"tokens": own.tokens, "layers": own.layers} for side, own in sides.items()},
        "targets": traced.targets,
        "losses": traced.losses,
        "flow": _flows(pair, truncate, part_of(show, 1, 1, 2)),
        "attention": traced.attention,
        "predictions": _predictions(pair, traced),
    }


def _flows(pair: Pair, truncate: int, show_progress: Progress) -> list[dict[str, Any]]:
    """The gradient's norm on every path: for each output token's loss, and then for their sum."""
    choices = [*np.eye(pair.steps), np.ones(pair.steps)]  # each is a dlosses
    needed = bytes_needed(pair.model.config, [np.array(pair.source)], [np.array(pair.target)])
    found: list[dict[str, Any]] = []

    def measured(batch: list[Array], truncate: int) -> dict[str, Any]:
        sides = pair.record(np.array(batch), truncate)
        return {name: _norms(side, len(batch)) for name, side in sides.items()}

    for batch in in_batches(choices, 2 * needed):  # the tape holds copies
        norms = measured(batch, truncate)
        for name, uncut in (measured(batch, 0) if truncate else {}).items():
            norms[name]["uncutShares"] = uncut["shares"]
        found += [map_leaves(itemgetter((..., copy)), norms) for copy in range(len(batch))]
        show_progress(len(found) / len(choices))
    return found


def _norms(side: Taped, copies: int) -> dict[str, Array]:
    """Each array has the copies on its last axis.

    dh        [layer and direction, token]         all that reaches a step's h
    dnext     [layer and direction, state, token]  what comes back from the step after
    dinitial  [layer and direction, state]         what the first step sends back
    shares    [layer and direction, token]         what a step adds to dW_hh
    dx        [layer, token]                       what arrives below a layer
    dy        [token]                              what comes down to the top layer
    """
    found: dict[str, list[Array]] = {"dh": [], "dnext": [], "shares": []}
    arriving: dict[int, Any] = {}
    for where, loop in side.loops.items():
        norms = map_leaves(lambda rows: rows.reshape(-1, copies), loop.rows("norms"))
        norms = map_leaves(itemgetter(where.reading), norms)
        for name, of_each_loop in found.items():
            of_each_loop.append(norms[name])
        arriving[where.layer] = np.hypot(arriving.get(where.layer, 0), norms["dy"])  # both ways
    *dx, dy = row_norms(side.dembeddings).reshape(-1, copies), *arriving.values()
    dinitial = [row_norms(loop.calls[0].by_sequence["dinitial"]) for loop in side.loops.values()]
    arrays = found | {"dinitial": dinitial, "dx": dx, "dy": dy}
    return {name: np.array(norms) for name, norms in arrays.items()}


def _predictions(pair: Pair, traced: Trace) -> list[dict[str, Any]]:
    """At each step, the target's probability and the most probable tokens."""
    tokens = pair.translator.target_vocab.tokens
    found = []
    for p, target in zip(traced.probabilities, pair.target[1:], strict=True):
        best = np.argsort(-p)[:PREDICTIONS]
        guesses = [(tokens[k], p[k]) for k in best]
        found.append({"p": p[target], "right": best[0] == target, "best": guesses})
    return found


def _training(run: Model) -> dict[str, Any] | None:
    """What a run folder tells of how its model was trained. A weight file tells nothing."""

    def finite(line: dict[str, Any]) -> dict[str, Any]:
        numbers = {name: value for name, value in line.items() if isinstance(value, int | float)}
        return {name: value for name, value in numbers.items() if math.isfinite(value)}

    if not isinstance(run, str | os.PathLike) or not Path(run).is_dir():
        return None
    run, recipe = Path(run), {}
    with suppress(InputError):  # the model is whole, so a damaged checkpoint need not stop a report
        if saved := run_folder.read_saved(run):
            recipe = asdict(saved.recipe)
    return {
        "epochs": [finite(line) for line in run_folder.read_log(run, run_folder.METRICS)],
        "steps": [finite(line) for line in run_folder.read_log(run, run_folder.STEPS)],
        **{name: recipe.get(name, 0) for name in ("clip", "truncate", "plant")},
    }


def _notices(
    pair: Pair, source: Sentence, target: Sentence | None, data: dict[str, Any]
) -> list[str]:
    """What a reader must know about the model and the pair, before trusting the pictures."""
    translator, name = pair.translator, pair.model.config.cell
    kind, training = data["loops"][0]["kind"], data["training"] or {}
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

    if kind and name not in BUILT_IN:
        ours = kind.upper()
        found.append(
            f"The cell “{name}” has the same forward pass as the built-in {ours}, so this page "
            f"shows the {ours}'s gates and equations. The gradients come from your backward pass."
        )
        if kind == "lstm":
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
