"""Decoding: turn the decoder's scores into a translation."""

from collections.abc import Sequence

import numpy as np

from minis2s.backend import array_module, to_host
from minis2s.model.batch import Sentences, framed, pack_source
from minis2s.model.seq2seq import Seq2Seq
from minis2s.model.side import select
from minis2s.symbols import EOS, SOS


def greedy_search(model: Seq2Seq, sources: Sentences, limits: Sequence[int]) -> list[list[int]]:
    """Feed each step's best token to the next, until <eos> or that sentence's limit."""
    xp = array_module(model.params.flat)
    state, _ = model.encoder.forward(pack_source(framed(sources), model.config, xp))
    outputs: list[list[int]] = [[] for _ in sources]
    alive = np.arange(len(sources))
    room = np.array(limits)
    tokens = xp.full(len(sources), SOS, np.int64)

    while len(alive):
        logits, state, _ = model.decoder.advance(tokens, [len(alive)], state)
        tokens = logits[:, EOS:].argmax(axis=1) + EOS  # <unk>, <pad> and <sos> come before <eos>
        chosen = to_host(tokens)
        for sentence, token in zip(alive.tolist(), chosen.tolist(), strict=True):
            if token != EOS:
                outputs[sentence].append(token)

        room -= 1
        going = np.flatnonzero((chosen != EOS) & (room > 0))
        if len(going) < len(alive):
            alive, room = alive[going], room[going]
            kept = xp.asarray(going)
            tokens, state = tokens[kept], select(state, kept)
    return outputs
