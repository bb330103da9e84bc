"""`trace`: what passes through the model for one sentence pair, as plain arrays.

Shapes: L layers, S source steps, T target steps, H hidden units, V target vocabulary.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.data.examples import MAX_TOKENS
from minis2s.diagnosis.taps import Visit
from minis2s.errors import InputError
from minis2s.layers.cell import Cell, split_gates
from minis2s.model.search import greedy_search
from minis2s.model.shapes import layer_suffixes
from minis2s.study.replay import Recording, Replay
from minis2s.symbols import EOS, SOS
from minis2s.translation.translator import Translator


class SideTrace(NamedTuple):
    """Each array is (L, steps, H). Step t is where token t is read, in either direction."""

    tokens: list[str]  # that were fed
    layers: list[str]  # "0", "1", ...; or "0", "0 reverse", ...
    values: dict[str, Array]  # states ("h"), gates ("f") and the gates' inputs ("zf")
    gradients: dict[str, Array]  # the total derivative by each state and each gate's input
    carried: dict[str, Array]  # the part of a state's gradient that came from the next step


class Trace(NamedTuple):
    encoder: SideTrace
    decoder: SideTrace
    targets: list[str]  # (T,) what each decoder step should predict
    losses: Array  # (T,)
    probabilities: Array  # (T, V)
    attention: Array | None  # (T, S)


def trace(
    translator: Translator,
    source: str,
    target: str | None = None,
    *,
    token: int | None = None,
    teacher_forcing: float = 1.0,
    seed: int = 0,
) -> Trace:
    """Run one pair forward and backward, in float64 and without dropout.

    The gradients are those of the sum of all target tokens' losses, or of that of `token` alone.
    Without a target, the model's own greedy translation is traced.
    """
    replay = Replay(translator, *encode_pair(translator, source, target), teacher_forcing, seed)
    steps = len(replay.fed)
    if token is not None and not -steps <= token < steps:
        raise InputError(f"token must be from 0 to {steps - 1}, which is <eos>, not {token}")
    dlosses = np.ones(steps) if token is None else np.eye(steps)[token]
    return next(traces(replay, dlosses[None]))


def encode_pair(
    translator: Translator, source: str, target: str | None, most: int = MAX_TOKENS
) -> tuple[list[int], list[int]]:
    ids = translator.source_vocab.encode(source)
    given = translator.target_vocab.encode(target or "")
    for side, tokens in (("source", ids), ("target", given)):
        if len(tokens) > most:
            raise InputError(
                f"the {side} has {len(tokens):,} tokens, and at most {most:,} can be shown: "
                "choose a shorter pair"
            )
    if target is not None:
        return ids, given
    return ids, greedy_search(translator.model, [ids], [min(most, translator.length_limit(ids))])[0]


def traces(replay: Replay, dlosses: Array) -> Iterator[Trace]:
    """A trace for each row of `dlosses`, which weighs the tokens' losses."""
    source_tokens = replay.translator.source_vocab.tokens
    target_tokens = replay.translator.target_vocab.tokens
    fed = {
        "encoder": [source_tokens[k] for k in (SOS, *replay.source, EOS)],
        "decoder": [target_tokens[k] for k in replay.fed],
    }
    targets = [target_tokens[k] for k in (*replay.target, EOS)]
    for rows in replay.in_batches(range(len(dlosses))):
        recording = replay.record(dlosses[rows])
        losses = to_host(recording.cache.loss.unsmoothed)[:: len(rows)]
        readout = recording.cache.decoder.readout
        attention = None if readout is None else to_host(readout.attention.weights[0])
        sides = [_side_traces(replay, recording, side, tokens) for side, tokens in fed.items()]
        for encoder, decoder in zip(*sides, strict=True):
            yield Trace(encoder, decoder, targets, losses, recording.probabilities, attention)


def gate_inputs(cell: Cell, zx: Array, zh: Array) -> dict[str, Array]:
    """Each gate's block by name, as views. If the cell only adds zx and zh, zx stands for both."""
    parts = {"z": zx} if cell.adds_projections else {"zx_": zx, "zh_": zh}
    return {
        prefix + gate: block
        for prefix, z in parts.items()
        for gate, block in zip(cell.gates, split_gates(z, len(cell.gates)), strict=True)
    }


def _side_traces(
    replay: Replay, recording: Recording, side: str, tokens: list[str]
) -> list[SideTrace]:
    """One for each copy of the pair."""
    tap, hidden = recording.taps[side], replay.model.config.hidden
    layers = list(dict.fromkeys(where[1:3] for where in tap.visits))
    shape = (len(next(iter(tap.visits.values())).zx), len(layers), len(tokens), hidden)
    suffixes = layer_suffixes(side, replay.model.config)
    kinds: list[dict[str, Array]] = [defaultdict(lambda: np.zeros(shape)) for _ in range(3)]

    for (_, layer, reverse, step), visit in tap.visits.items():
        row = layers.index((layer, reverse))
        carried = dict(zip(tap.cell.states, visit.arriving, strict=True))
        if following := tap.visits.get((side, layer, reverse, step + 1)):
            weight = replay.model.params[f"{side}.rnn.weight_hh_{suffixes[row]}"]
            direct = following.gradients.dprevious[0]
            carried["h"] = following.gradients.dzh @ weight + (0 if direct is None else direct)
        elif side == "encoder":
            carried["h"] = recording.dfinal[0][layer, :, reverse * hidden :][:, :hidden]
        else:
            carried["h"] = replay.xp.zeros_like(carried["h"])

        found = _values(tap.cell, visit), _gradients(tap.cell, visit), carried
        place = slice(None), row, -1 - step if reverse else step
        for arrays, parts in zip(kinds, found, strict=True):
            for name, part in parts.items():
                arrays[name][place] = to_host(part)

    names = [f"{layer}{' reverse' * reverse}" for layer, reverse in layers]
    return [
        SideTrace(tokens, names, *({name: a[k] for name, a in kind.items()} for kind in kinds))
        for k in range(shape[0])
    ]


def _values(cell: Cell, visit: Visit) -> dict[str, Array]:
    """A gate's own value is there if the cell's cache has a field of its name."""
    zx = visit.zx + visit.zh if cell.adds_projections else visit.zx
    return {
        **dict(zip(cell.states, visit.state, strict=True)),
        **{name + "_prev": part for name, part in zip(cell.states, visit.previous, strict=True)},
        **{gate: getattr(visit.cache, gate) for gate in cell.gates if hasattr(visit.cache, gate)},
        **gate_inputs(cell, zx, visit.zh),
    }


def _gradients(cell: Cell, visit: Visit) -> dict[str, Array]:
    dzx, dzh, dprevious, dstate = visit.gradients
    direct = zip(cell.states, dprevious, strict=True)
    return {
        **dict(zip(cell.states, dstate or visit.arriving, strict=True)),
        **gate_inputs(cell, dzx, dzh),
        **{name + "_prev": part for name, part in direct if part is not None},
    }
