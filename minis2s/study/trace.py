"""`trace`: a tape of the built-in model on one pair, with its tokens, losses and attention.

Shapes: L layers, S source steps, T target steps, E features of an embedding, H hidden units,
G gates, K arrays in a state, V target vocabulary, C copies of the pair.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module, device_of, to_device, to_host
from minis2s.data.datasets import PathLike
from minis2s.data.examples import MAX_TOKENS
from minis2s.data.vocabulary import Vocabulary
from minis2s.diagnosis.sites import Layer, time_loops
from minis2s.errors import InputError, checked, checked_list, seeded_generator, wrong_type
from minis2s.layers.feedforward import EmbeddingCache
from minis2s.model.batch import pack_batch
from minis2s.model.noise import Noise, toss_coins
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Cache, Seq2Seq, copy_model
from minis2s.study.loop import Loop, Record, checked_index
from minis2s.study.tape import record
from minis2s.symbols import EOS, SOS, SPECIALS
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import as_translator

Model: TypeAlias = PathLike | Translator | Seq2Seq
Sentence: TypeAlias = str | Sequence[int] | Array  # text, or ids without <sos> and <eos>
SIDES = ("encoder", "decoder")
TOKENS_IN_A_SUMMARY = 16


@dataclass(frozen=True, eq=False)
class SideTrace:
    """Unless a field says otherwise, each array is (L, steps, H). Step t reads token t."""

    tokens: list[str]  # that were fed
    layers: list[str]  # "0", "1", ...; or "0", "0 reverse", ...
    values: dict[str, Array]  # states ("h"), gates ("f") and the gates' inputs ("zf")
    gradients: dict[str, Array]  # ∂loss/∂ each state and each gate's input, over all paths
    carried: dict[str, Array]  # the part of a state's gradient that came from the next step
    dembeddings: Array  # (steps, E) the gradient of the embedding that each step was fed
    dweights: dict[str, Array]  # (L, steps, ...) each step's share, for the cell's own weights
    _loops: list[tuple[Layer, Loop]]

    def jacobian(self, later: int, earlier: int, layer: int = 0) -> Array:
        """∂(the state at step `later`) / ∂(that at `earlier`), (K·H, K·H), with h before c."""
        where, loop = self._loops[checked_index("layer", layer, len(self.layers))]
        return loop.jacobian(later, earlier, reverse=where.reverse)

    def dweight_hh(self, layer: int = 0) -> Array:
        """Each step's share of dW_hh, which is dzhᵀ h_prev, (steps, G·H, H)."""
        where, loop = self._loops[checked_index("layer", layer, len(self.layers))]
        return loop.dweight_hh()[where.reading]

    def __repr__(self) -> str:
        shape, names = self.values["h"].shape, " ".join(self.values)
        others = "carried, dembeddings, dweights, jacobian(later, earlier) and dweight_hh()"
        arrays = f"values and gradients are [layer, step, unit], {shape}, by name: {names}"
        return f"{_shortened(self.tokens)}\nIts {arrays}.\nThere are also {others}."


class Trace(NamedTuple):
    encoder: SideTrace
    decoder: SideTrace
    targets: list[str]  # (T,) what each decoder step should predict
    losses: Array  # (T,)
    probabilities: Array  # (T, V)
    attention: Array | None  # (T, S)

    def __repr__(self) -> str:
        pair = f"{_shortened(self.encoder.tokens)}\n      to {_shortened(self.targets)}"
        total, fields = self.losses.sum(), ", ".join(self._fields)
        return f"Trace of {pair}\nThe losses add up to {total:.4g}. Its fields are {fields}."


def trace(
    translator: Model,
    source: Sentence,
    target: Sentence | None = None,
    *,
    token: int | None = None,
    teacher_forcing: float = 1.0,
    seed: int = 0,
    truncate: int = 0,
    device: str = "cpu",
) -> Trace:
    """Run one pair forward and backward, in float64 and without dropout.

    The model is the path of a run, a translator, or a `Seq2Seq`, whose sentences are lists of ids.
    Without a target, the model's own greedy translation is traced.

    The gradients are those of the sum of all target tokens' losses, or of that of `token` alone.
    With `truncate`, none passes between one chunk of that many steps and the next.
    """
    teacher_forcing = checked("teacher_forcing", teacher_forcing, float)
    pair = Pair(translator, source, target, device, MAX_TOKENS)
    free_steps = toss_coins(pair.steps, teacher_forcing, seeded_generator("seed", seed))
    pair.noise = Noise(free_steps=free_steps)
    dlosses = np.ones(pair.steps)
    if token is not None:
        dlosses = np.eye(pair.steps)[checked_index("token", token, pair.steps)]
    return as_trace(pair, pair.record(dlosses[None], truncate))


class Taped(NamedTuple):
    """One side of a recorded pass."""

    loops: dict[Layer, Loop]
    dembeddings: Array  # (steps · C, E)


class Pair:
    """A batch may hold many copies of the pair, so that one pass can backpropagate many losses.

    The copies have equal lengths, so step t of copy k is packed row t · C + k.
    """

    def __init__(
        self, model: Model, source: Sentence, target: Sentence | None, device: str, max_tokens: int
    ) -> None:
        """Without a target, the model's own greedy translation takes its place."""
        if isinstance(model, Seq2Seq) and any(isinstance(side, str) for side in (source, target)):
            raise InputError("a Seq2Seq has no vocabulary: give lists of ids, such as [4, 5, 6]")
        self.translator = translator = open_model(model, device)
        source_ids = _ids("source", source, translator.source_vocab, max_tokens)
        if not source_ids:
            raise InputError("the source is blank, so there is nothing to trace")
        if target is None:
            limit = min(max_tokens, translator.length_limit(source_ids))
            (target_ids,) = greedy_search(translator.model, [source_ids], [limit])
        else:
            target_ids = _ids("target", target, translator.target_vocab, max_tokens)
        self.was_cut = target is None and len(target_ids) == limit
        self.source, self.target = [SOS, *source_ids, EOS], [SOS, *target_ids, EOS]
        self.noise = Noise()  # it may have steps at which the decoder is fed its argmax

        weights = translator.model.params.flat
        self.xp = array_module(weights)
        self.model = copy_model(translator.model, device_of(weights), dtype="float64")
        self._dembeddings: dict[str, Array] = {}
        for name in SIDES:
            side = getattr(self.model, name).side
            side.backward = partial(self._watching_embeddings, name, side.backward)

    @property
    def steps(self) -> int:
        """Of the decoder: one for each token of the target, and one for <eos>."""
        return len(self.target) - 1

    def forward(self, copies: int) -> Cache:
        sources, targets = [np.array(self.source)] * copies, [np.array(self.target)] * copies
        batch = to_device(self.xp, pack_batch(sources, targets, self.model.config))
        return self.model.forward(batch, self.noise)[1]

    def record(self, dlosses: Array, truncate: int) -> dict[str, Taped]:
        """Copy k backpropagates Σₜ dlosses[k, t] · losses[t], where dlosses is (C, T)."""
        with record() as tape:
            cache, packed = self.forward(len(dlosses)), self.xp.asarray(dlosses.T.ravel())
            self.model.backward(cache, dlosses=packed, truncate=truncate)
        sides = {name: Taped({}, to_host(self._dembeddings[name])) for name in SIDES}
        for where, loop in zip(time_loops(self.model.config), tape.loops, strict=True):
            loop.require_backward()
            sides[where.side].loops[where] = loop
        return sides

    def _watching_embeddings(self, name: str, backward: Any, *arguments: Any) -> Any:
        """Give each token a row of its own in the table, so that no two gradients are added."""
        dx, dfinals, cache, grads, truncate = arguments
        ids, table, _ = cache.embedding
        table, dtable = self.xp.zeros((2, len(ids), table.shape[1]))
        self._dembeddings[name] = dtable
        cache = cache._replace(embedding=EmbeddingCache(self.xp.arange(len(ids)), table, scale=1))
        return backward(dx, dfinals, cache, grads._replace(embedding=dtable), truncate)


def open_model(model: Model, device: str) -> Translator:
    if isinstance(model, Seq2Seq):
        source, target = model.config.source_vocab_size, model.config.target_vocab_size
        return Translator(model, _numerals(source), _numerals(target))
    if isinstance(model, str | os.PathLike | Translator):
        return as_translator(model, device)
    raise wrong_type("the model", model, "the path of a run, a Translator or a Seq2Seq")


def _numerals(size: int) -> Vocabulary:
    """A vocabulary in which each token is named after its id."""
    names = [str(k) for k in range(len(SPECIALS), size)]
    return Vocabulary([*SPECIALS, *names], "space", lowercase=False)


def _ids(side: str, sentence: object, vocabulary: Vocabulary, max_tokens: int) -> list[int]:
    if hasattr(sentence, "tolist"):  # an array
        sentence = sentence.tolist()
    if isinstance(sentence, str):
        ids = vocabulary.encode(sentence)
    else:
        given = checked_list(f"the {side}", sentence, "a string or a list of ids")
        ids = [checked(f"each id of the {side}", k, int) for k in given]
    if len(ids) > max_tokens:
        raise InputError(f"the {side} has {len(ids):,} tokens: give at most {max_tokens:,}")
    return ids


def as_trace(pair: Pair, sides: dict[str, Taped]) -> Trace:
    source_names = pair.translator.source_vocab.tokens
    target_names = pair.translator.target_vocab.tokens
    cache = pair.forward(copies=1)
    fed, readout = to_host(cache.noise.fed), cache.decoder.readout

    return Trace(
        encoder=_side_trace(sides["encoder"], [source_names[k] for k in pair.source]),
        decoder=_side_trace(sides["decoder"], [target_names[k] for k in fed]),
        targets=[target_names[k] for k in pair.target[1:]],
        losses=to_host(cache.loss.unsmoothed),
        probabilities=to_host(cache.loss.p),
        attention=to_host(readout.attention.weights[0]) if readout else None,
    )


def _side_trace(side: Taped, tokens: list[str]) -> SideTrace:
    def stacked(arrays: Callable[[Record], dict[str, Array]]) -> dict[str, Array]:
        """From each loop's arrays to one for each name, in the order of the tokens."""
        layers = [loop.named(arrays) for loop in side.loops.values()]
        loops = list(zip(side.loops, layers, strict=True))
        return {name: np.stack([own[name][at.reading] for at, own in loops]) for name in layers[0]}

    return SideTrace(
        tokens=tokens,
        layers=[where.name for where in side.loops],
        values=stacked(Record.values),
        gradients=stacked(Record.gradients),
        carried=stacked(Record.carried),
        dembeddings=side.dembeddings,
        dweights=stacked(lambda record: record.dweights),
        _loops=list(side.loops.items()),
    )


def _shortened(tokens: list[str]) -> str:
    shown = " ".join(token.replace(" ", "␣") for token in tokens[:TOKENS_IN_A_SUMMARY])
    return shown if len(tokens) <= TOKENS_IN_A_SUMMARY else f"{shown} … ({len(tokens)} tokens)"
