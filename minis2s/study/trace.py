"""`trace`: what passes through the model for one sentence pair, as plain arrays.

Shapes: L layers, S source steps, T target steps, H hidden units, V target vocabulary.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.data.examples import MAX_TOKENS
from minis2s.diagnosis.sites import recurrent_layers, retained
from minis2s.errors import InputError
from minis2s.layers.bptt import LayerCache
from minis2s.layers.cell import Cell, split_gates
from minis2s.layers.linear import affine
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Cache
from minis2s.study.replay import Replay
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
        cache, probabilities = replay.record(dlosses[rows])
        losses, attention = to_host(cache.loss.unsmoothed)[:: len(rows)], None
        if readout := cache.decoder.readout:
            ((_, attend),) = readout.spans  # the fed tokens are given, so there is one span
            attention = to_host(attend.attention.weights[0])
        encoders = _side_traces(cache, "encoder", fed["encoder"], len(rows))
        decoders = _side_traces(cache, "decoder", fed["decoder"], len(rows))
        for encoder, decoder in zip(encoders, decoders, strict=True):
            yield Trace(encoder, decoder, targets, losses, probabilities, attention)


def gate_inputs(cell: Cell, zx: Array, zh: Array) -> dict[str, Array]:
    """Each gate's block by name, as views. If the cell only adds zx and zh, zx stands for both."""
    parts = {"z": zx} if cell.adds_projections else {"zx_": zx, "zh_": zh}
    return {
        prefix + gate: block
        for prefix, z in parts.items()
        for gate, block in zip(cell.gates, split_gates(z, len(cell.gates)), strict=True)
    }


def _side_traces(cache: Cache, side: str, tokens: list[str], copies: int) -> list[SideTrace]:
    """One for each copy of the pair."""
    layers = {where: own for where, own in recurrent_layers(cache).items() if where.side == side}
    names = [f"{layer} reverse" if reverse else str(layer) for _, layer, reverse in layers]

    def by_copy(read: Callable[[LayerCache], dict[str, Array]]) -> list[dict[str, Array]]:
        """From each layer's packed rows, (steps · copies, H), to each copy's (L, steps, H)."""
        found: dict[str, list[Array]] = {}
        for where, layer in layers.items():
            for name, rows in read(layer).items():
                steps = to_host(rows).reshape(len(tokens), copies, -1)
                found.setdefault(name, []).append(steps[::-1] if where.reverse else steps)
        stacked = {name: np.stack(parts) for name, parts in found.items()}
        return [{name: part[:, :, k] for name, part in stacked.items()} for k in range(copies)]

    arrays = zip(by_copy(_values), by_copy(_gradients), by_copy(_carried), strict=True)
    return [SideTrace(tokens, names, *own) for own in arrays]


def _values(layer: LayerCache) -> dict[str, Array]:
    cell, packing, found = layer.cell, layer.packing, {}
    for name, part in zip(cell.states, layer.states, strict=True):
        found[name] = part[packing.sizes[0] :]
        found[name + "_prev"] = part[packing.previous]
    for gate in cell.gates:  # a gate's value is known if the cell's cache has a field of its name
        if hasattr(layer.cell_caches[0], gate):
            found[gate] = _joined(getattr(step, gate) for step in layer.cell_caches)
    zx, zh = affine(layer.x, layer.weights.ih), affine(found["h_prev"], layer.weights.hh)
    return found | gate_inputs(cell, zx + zh if cell.adds_projections else zx, zh)


def _gradients(layer: LayerCache) -> dict[str, Array]:
    cell, inner = layer.cell, retained(layer)
    steps = [inner.steps[t] for t in sorted(inner.steps)]
    found = _carried(layer) | {"h": inner.dh} | gate_inputs(cell, inner.dzx, inner.dzh)
    for k, name in enumerate(cell.states):
        if steps[0].dstate:  # paths inside the cell have added to what arrived
            found[name] = _joined(step.dstate[k] for step in steps if step.dstate)
        if steps[0].dprevious[k] is not None:
            found[name + "_prev"] = _joined(step.dprevious[k] for step in steps)
    return found


def _carried(layer: LayerCache) -> dict[str, Array]:
    parts = zip(layer.cell.states, retained(layer).dnext, strict=True)
    return {name: dnext[layer.packing.sizes[0] :] for name, dnext in parts}


def _joined(steps: Iterable[Array | None]) -> Array:
    return np.concatenate([to_host(step) for step in steps])
