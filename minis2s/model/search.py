"""Decoding: turn the decoder's scores into a translation.

<unk>, <pad> and <sos> are never chosen. Their ids come before that of <eos>.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, in_blocks, to_host
from minis2s.model.batch import Sentences, framed, pack_source
from minis2s.model.context import Context, select
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SOS


class Hypothesis(NamedTuple):
    ids: list[int]
    log_probability: float  # of the ids, and of the <eos> after them
    score: float  # log_probability / (len(ids) + 1) ** length_penalty


def greedy_search(model: Seq2Seq, sources: Sentences, limits: Sequence[int]) -> list[list[int]]:
    """Feed each step's best token to the next, until <eos> or that sentence's limit."""
    xp = array_module(model.params.flat)
    context, _ = model.encoder.forward(pack_source(framed(sources), model.config, xp))
    outputs: list[list[int]] = [[] for _ in sources]
    alive = np.arange(len(sources))
    room = np.array(limits)
    tokens = xp.full(len(sources), SOS, np.int64)

    while len(alive):
        logits, context, _ = model.decoder.advance(tokens, [len(alive)], context)
        logits[:, :EOS] = -np.inf
        tokens = logits.argmax(axis=1)
        chosen = to_host(tokens)
        for sentence, token in zip(alive.tolist(), chosen.tolist(), strict=True):
            if token != EOS:
                outputs[sentence].append(token)

        room -= 1
        going = np.flatnonzero((chosen != EOS) & (room > 0))
        if len(going) < len(alive):
            alive, room = alive[going], room[going]
            kept = xp.asarray(going)
            tokens, context = tokens[kept], context.select(kept)
    return outputs


def beam_search(
    model: Seq2Seq, sources: Sentences, limits: Sequence[int], beam: int, length_penalty: float
) -> list[list[Hypothesis]]:
    """Each sentence's `beam` hypotheses (fewer if no more exist), the best score first.

    A step keeps the most probable continuations. One that ends in <eos> is set aside for good, and
    narrows its sentence's beam by one. At a sentence's limit, only <eos> can follow.

    Shapes: K places in a beam, of which an empty one has log probability −∞; n sentences still
    searched. The decoder's rows are (K, n), flattened.
    """
    xp = array_module(model.params.flat)
    context, _ = model.encoder.forward(pack_source(framed(sources), model.config, xp))
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    alive, limit = np.arange(len(sources)), np.array(limits)
    width = np.full(len(sources), beam)
    prefixes = np.full((len(sources), 1), SOS)  # (K·n, steps so far)
    totals = np.zeros((1, len(sources)))  # (K, n)

    while len(alive):
        (places, n), length = totals.shape, prefixes.shape[1]
        fed = xp.asarray(prefixes[:, -1])
        logits, context, _ = model.decoder.advance(fed, [len(fed)], context, beam=places)
        tokens, log_p = _continuations(logits, width.max(), np.tile(length > limit, places))

        # Rank each sentence's continuations, whichever of its hypotheses they continue.
        continued = (totals.reshape(-1, 1) + log_p).reshape(places, n, -1)
        candidates = continued.swapaxes(1, 2).reshape(-1, n)
        best = np.argsort(-candidates, axis=0, kind="stable")[: width.max()]
        totals = np.take_along_axis(candidates, best, axis=0)
        totals[np.arange(len(best))[:, None] >= width] = -np.inf
        place, choice = np.divmod(best, tokens.shape[1])
        parents = place * n + np.arange(n)
        tokens = tokens[parents, choice]

        ended = (tokens == EOS) & (totals > -np.inf)
        for k, b in np.argwhere(ended):
            ids, total = prefixes[parents[k, b], 1:].tolist(), float(totals[k, b])
            finished[alive[b]].append(Hypothesis(ids, total, total / length**length_penalty))
        totals[ended] = -np.inf
        width -= ended.sum(axis=0)

        # Drop the sentences that are done, and the places that are empty in all the others.
        count = (totals > -np.inf).sum(axis=0)
        going = np.flatnonzero(count)
        kept = np.argsort(-totals, axis=0, kind="stable")[: count.max(), going], going
        totals, rows = totals[kept], parents[kept].ravel()
        prefixes = np.column_stack([prefixes[rows], tokens[kept].ravel()])
        alive, limit, width = alive[going], limit[going], width[going]
        state, memory = context
        if memory is not None and len(going) < n:
            memory = memory.select(xp.asarray(going))
        context = Context(select(state, xp.asarray(rows)), memory)

    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in finished]


def _continuations(logits: Array, count: int, must_end: Array) -> tuple[Array, Array]:
    """Each row's `count` best tokens and their log probabilities, on the host."""
    xp, count = array_module(logits), min(count, logits.shape[1] - EOS)
    tokens = xp.empty((len(logits), count), np.int64)
    log_p = xp.empty((len(logits), count + 1), logits.dtype)  # the last is that of <eos>

    def choose(z: Array, tokens: Array, log_p: Array) -> None:
        z -= z.max(axis=1, keepdims=True)
        log_total, rows = xp.log(xp.exp(z).sum(axis=1)), xp.arange(len(z))
        log_p[:, -1] = z[:, EOS] - log_total
        z[:, :EOS] = -np.inf
        for k in range(count):  # for a beam's few, quicker than partitioning the vocabulary
            tokens[:, k] = best = z.argmax(axis=1)
            log_p[:, k] = z[rows, best] - log_total
            z[rows, best] = -np.inf

    in_blocks(choose, logits, tokens, log_p)
    tokens, log_p = to_host(tokens), to_host(log_p)
    tokens[must_end] = EOS
    log_p[must_end, 0], log_p[must_end, 1:] = log_p[must_end, -1], -np.inf
    return tokens, log_p[:, :-1]
