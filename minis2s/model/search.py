"""Decoding: turn the decoder's scores into a translation.

<unk>, <pad> and <sos> are never chosen. Their ids come before that of <eos>.

Shapes: n sentences that are still searched, K places in a beam, V target vocabulary.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, in_blocks, map_leaves, to_device, to_host
from minis2s.model.batch import Sentences, framed, pack_source, single_step
from minis2s.model.context import Context
from minis2s.model.noise import NO_NOISE
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SOS

EMPTY = -np.inf  # the log probability of a place that holds no hypothesis

Progress = Callable[[float], object]  # is told how much of a job is done, from 0 to 1


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # of the ids, and of the <eos> after them
    score: float  # log_probability / (len(ids) + 1) ** length_penalty


def ignore(_: object) -> None:
    """In Python, nothing is printed."""


def part_of(show_progress: Progress, before: int, size: int, total: int) -> Progress:
    """The progress of one part of a job. All three numbers are amounts of work."""
    return lambda done: show_progress((before + done * size) / total)


def greedy_search(
    model: Seq2Seq, sources: Sentences, limits: Sequence[int], show_progress: Progress = ignore
) -> list[list[int]]:
    """Feed each step's best token to the next, until <eos> or that sentence's limit."""
    xp = array_module(model.params.flat)
    context = _encode(model, sources)
    outputs: list[list[int]] = [[] for _ in sources]
    sentences = np.arange(len(sources))
    tokens_left = np.array(limits)
    tokens = xp.full(len(sources), SOS, np.int64)

    while len(sentences):
        logits, context = _step(model, tokens, context)
        logits[:, :EOS] = -np.inf
        tokens = logits.argmax(axis=1)
        chosen = to_host(tokens)
        for sentence, token in zip(sentences.tolist(), chosen.tolist(), strict=True):
            if token != EOS:
                outputs[sentence].append(token)

        tokens_left -= 1
        show_progress(1 - tokens_left.max() / max(limits))
        unfinished = np.flatnonzero((chosen != EOS) & (tokens_left > 0))
        if len(unfinished) < len(sentences):
            sentences, tokens_left = sentences[unfinished], tokens_left[unfinished]
            tokens, context = map_leaves(itemgetter(xp.asarray(unfinished)), (tokens, context))
    return outputs


def beam_search(
    model: Seq2Seq,
    sources: Sentences,
    limits: Sequence[int],
    beam: int,
    length_penalty: float,
    show_progress: Progress = ignore,
) -> list[list[Hypothesis]]:
    """Each sentence's `beam` hypotheses (fewer if no more exist), the best score first.

    A step keeps the most probable continuations. One that ends in <eos> is set aside for good, and
    narrows its sentence's beam by one. At a sentence's limit, only <eos> can follow.
    """
    xp, count = array_module(model.params.flat), len(sources)
    context = _encode(model, sources)
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    sentences: Array = np.arange(count)  # (n,) the index of each beam's sentence
    prefixes: Array = np.full((count, 1, 1), SOS)  # (n, K, steps so far) each hypothesis's tokens
    totals: Array = np.zeros((count, 1))  # (n, K) its log probability

    while len(sentences):
        _, places, length = prefixes.shape
        last_tokens = xp.asarray(prefixes[:, :, -1].ravel())
        logits, (state, memory) = _step(model, last_tokens, context, places)
        at_limit = length > np.array(limits)[sentences]
        widths = np.array([beam - len(finished[k]) for k in sentences])  # hypotheses still needed
        tokens, log_p = _best_tokens(logits, widths.max(), at_limit.repeat(places))
        prefixes, totals, rows = _extend(prefixes, totals, widths, tokens, log_p)

        ended = (prefixes[:, :, -1] == EOS) & (totals > EMPTY)
        for k, place in np.argwhere(ended):
            ids, total = prefixes[k, place, 1:-1].tolist(), float(totals[k, place])
            finished[sentences[k]].append(Hypothesis(ids, total, total / length**length_penalty))
        totals[ended] = EMPTY
        show_progress(length / (max(limits) + 1))

        unfinished = np.flatnonzero((totals > EMPTY).any(axis=1))
        if memory is not None and len(unfinished) < len(sentences):
            memory = map_leaves(itemgetter(xp.asarray(unfinished)), memory)
        state = map_leaves(itemgetter(xp.asarray(rows[unfinished].ravel())), state)
        context = Context(state, memory)
        sentences, prefixes, totals = (part[unfinished] for part in (sentences, prefixes, totals))

    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in finished]


def _encode(model: Seq2Seq, sources: Sentences) -> Context:
    source = pack_source(framed(sources), model.config)
    context, _ = model.encoder.forward(to_device(array_module(model.params.flat), source))
    return context


def _step(model: Seq2Seq, tokens: Array, context: Context, beam: int = 1) -> tuple[Array, Context]:
    """Feed one token to each row of the state, and return the logits (rows, V)."""
    packing = single_step(len(tokens) // beam, beam, array_module(tokens))
    logits, state, _ = model.decoder.forward(tokens, packing, context, NO_NOISE)
    return logits, Context(state, context.memory)


def _extend(
    prefixes: Array, totals: Array, widths: Array, tokens: Array, log_p: Array
) -> tuple[Array, Array, Array]:
    """The prefixes, totals and rows of the state of each sentence's best continuations."""
    count, places = totals.shape
    choices = tokens.shape[1]
    candidates = (totals.reshape(-1, 1) + log_p).reshape(count, places * choices)
    best = np.argsort(-candidates, axis=1, kind="stable")[:, : widths.max()]
    totals = np.take_along_axis(candidates, best, axis=1)
    beyond_width = np.arange(best.shape[1]) >= widths[:, None]
    totals[beyond_width] = EMPTY

    sentence = np.arange(count)[:, None]
    place, choice = np.divmod(best, choices)
    rows = sentence * places + place
    return np.dstack([prefixes[sentence, place], tokens[rows, choice]]), totals, rows


def _best_tokens(logits: Array, count: int, must_end: Array) -> tuple[Array, Array]:
    """Each row's `count` most probable tokens and their log probabilities, on the host."""
    xp = array_module(logits)
    count = min(count, logits.shape[1] - EOS)  # the ids before <eos> are never chosen
    tokens = xp.empty((len(logits), count), np.int64)
    log_p = xp.empty((len(logits), count), logits.dtype)
    in_blocks(_choose, logits, xp.asarray(must_end), tokens, log_p)
    return to_host(tokens), to_host(log_p)


def _choose(z: Array, must_end: Array, tokens: Array, log_p: Array) -> None:
    xp = array_module(z)
    z -= z.max(axis=1, keepdims=True)
    log_total = xp.log(xp.exp(z).sum(axis=1))

    z[:, :EOS] = -np.inf
    z[xp.flatnonzero(must_end), EOS + 1 :] = -np.inf
    rows = xp.arange(len(z))
    for k in range(tokens.shape[1]):  # a few argmaxes are quicker than a sort
        best = z.argmax(axis=1)
        tokens[:, k] = best
        log_p[:, k] = z[rows, best] - log_total
        z[rows, best] = -np.inf
