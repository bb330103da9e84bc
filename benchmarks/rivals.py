"""Our models in PyTorch, with the loss written in three ways, and greedy decoding.

The tests hold each of them to our loss, so that the benchmark compares like with like.
Sentences are lists of ids without <sos> and <eos>.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils.rnn import (
    PackedSequence,
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
    pad_sequence,
)

from minis2s.backend import to_host
from minis2s.symbols import EOS, PAD, SOS


class TorchSeq2Seq(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, hidden = config, config.hidden
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = self._side(
            config.source_vocab_size, config.source_embedding, config.bidirectional
        )
        self.decoder = self._side(config.target_vocab_size, config.target_embedding, False)
        self.decoder.fc_out = nn.Linear(config.features, config.target_vocab_size)
        if config.tie_weights:
            del self.decoder.fc_out.weight

        memory = hidden * config.directions("encoder")
        self.states = "hc" if config.cell == "lstm" else "h"
        for state in self.states if config.bidirectional else "":
            self.encoder.add_module(f"bridge_{state}", nn.Linear(memory, hidden))
        if config.attention != "none":
            self.encoder.keys = nn.Linear(memory, hidden, bias=False)
            self.decoder.combine = nn.Linear(hidden + memory, config.features)
        if config.attention == "additive":
            self.decoder.query = nn.Linear(hidden, hidden)
            self.decoder.score = nn.Linear(hidden, 1, bias=False)

    def _side(self, vocab_size, width, bidirectional):
        side, config = nn.Module(), self.config
        side.embedding = nn.Embedding(vocab_size, width)
        side.rnn = getattr(nn, config.cell.upper())(
            width,
            config.hidden,
            config.layers,
            dropout=config.dropout if config.layers > 1 else 0,
            bidirectional=bidirectional,
        )
        return side

    @classmethod
    def like(cls, model):
        """A copy of one of our models."""
        twin = cls(model.config).to(getattr(torch, model.config.dtype))
        twin.load_state_dict({name: torch.tensor(to_host(t)) for name, t in model.params.items()})
        return twin

    @property
    def device(self):
        return self.decoder.fc_out.bias.device

    def read(self, side, ids, state=None):
        def embed(ids):
            x, scale = side.embedding(ids), self.config.embedding_scale
            return self.dropout(x if scale == 1 else scale * x)

        ids = ids.to(self.device)
        packed = isinstance(ids, PackedSequence)
        return side.rnn(ids._replace(data=embed(ids.data)) if packed else embed(ids), state)

    def encode(self, source):
        """Packed or padded ids → the decoder's state, and a batch-first memory or None."""
        y, state = self.read(self.encoder, source)
        if self.config.bidirectional:
            parts = [
                getattr(self.encoder, f"bridge_{name}")(
                    torch.cat([part[::2], part[1::2]], 2)
                ).tanh()
                for name, part in zip(self.states, as_tuple(state), strict=True)
            ]
            state = tuple(parts) if len(parts) > 1 else parts[0]
        if self.config.attention == "none":
            return state, None
        if isinstance(y, PackedSequence):
            y, source = pad_packed_sequence(y)[0], pad_packed_sequence(source, padding_value=PAD)[0]
        values = y.transpose(0, 1).contiguous()
        return state, (self.encoder.keys(values), values, (source.T == PAD).to(self.device))

    def attend(self, h, memory):
        """[length, batch, hidden] → what `logits` reads."""
        if memory is None:
            return h
        (keys, values, padding), queries = memory, h.transpose(0, 1)
        if self.config.attention == "dot":
            scores = queries @ keys.mT * keys.shape[2] ** -0.5
        else:
            sums = self.decoder.query(queries)[:, :, None] + keys[:, None]
            scores = self.decoder.score(sums.tanh())[..., 0]
        attended = scores.masked_fill(padding[:, None], -torch.inf).softmax(2) @ values
        return torch.cat([h, attended.transpose(0, 1)], 2)

    def logits(self, x):
        if self.config.attention != "none":
            x = self.dropout(self.decoder.combine(x).tanh())
        owner = self.decoder.embedding if self.config.tie_weights else self.decoder.fc_out
        return linear(x, owner.weight, self.decoder.fc_out.bias)


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def framed(sentences):
    return [torch.tensor([SOS, *sentence, EOS]) for sentence in sentences]


def padded(sentences):
    return pad_sequence(framed(sentences), padding_value=PAD)


class Method(NamedTuple):
    """A way to the loss, in two parts, so that a race can make its batches beforehand."""

    batch: Callable  # (sources, targets) → tensors on the host
    loss: Callable  # (model, *those tensors on the model's device, **options)

    def batch_on(self, device, sources, targets):
        return [part.to(device) for part in self.batch(sources, targets)]

    def __call__(self, model, sources, targets, *more, **options):
        return self.loss(model, *self.batch_on(model.device, sources, targets), *more, **options)


def tutorial_batch(sources, targets):
    return padded(sources), padded(targets)


def loss_step_by_step(model, source, target, teacher_forcing=0.5):
    """The tutorial's method: padded, one decoder step at a time, into a dense array of logits."""
    _, state = model.read(model.encoder, source)
    weight = model.decoder.fc_out.weight
    logits = weight.new_zeros(*target.shape, len(weight))
    fed = target[0]
    for t in range(1, len(target)):
        h, state = model.read(model.decoder, fed[None], state)
        logits[t] = scores = model.decoder.fc_out(h[0])
        best = scores.argmax(dim=1)
        fed = target[t] if random.random() < teacher_forcing else best
    return cross_entropy(logits[1:].flatten(0, 1), target[1:].flatten(), ignore_index=PAD)


def packed(sequences):
    return pack_sequence(sequences, enforce_sorted=False)


def packed_batch(sources, targets):
    targets = framed(targets)
    inputs = packed([target[:-1] for target in targets])
    answers = packed([target[1:] for target in targets]).data
    return packed(framed(sources)), inputs, answers


def loss_on_packed(model, source, inputs, answers, smoothing=0.0):
    """Full teacher forcing on packed sequences: no work on padding, but no oneDNN either."""
    state, memory = model.encode(source)
    h, _ = model.read(model.decoder, inputs, state)
    if memory is not None:
        dense, lengths = pad_packed_sequence(h)
        h = pack_padded_sequence(model.attend(dense, memory), lengths, enforce_sorted=False)
    return output_loss(model, h.data, answers, smoothing)


def output_loss(model, x, answers, smoothing):
    return cross_entropy(model.logits(x), answers, label_smoothing=smoothing)


def dense_batch(sources, targets):
    target = padded(targets)
    real = (target[1:] != PAD).flatten().nonzero()[:, 0]  # found on the host, to spare a wait
    return padded(sources), target[:-1], target[1:].flatten()[real], real


def loss_on_dense(model, source, inputs, answers, real, smoothing=0.0, output_loss=output_loss):
    """Full teacher forcing on padded arrays, which suits oneDNN and cuDNN best."""
    state, memory = model.encode(source)
    h, _ = model.read(model.decoder, inputs, state)
    x = model.attend(h, memory).flatten(0, 1).index_select(0, real)
    return output_loss(model, x, answers, smoothing)


tutorial_loss = Method(tutorial_batch, loss_step_by_step)
packed_loss = Method(packed_batch, loss_on_packed)
dense_loss = Method(dense_batch, loss_on_dense)


@torch.inference_mode()
def greedy_search(model, sources, limits):
    """Batched, and a sentence leaves the batch when it ends."""
    same_length = len(set(map(len, sources))) == 1
    state, memory = model.encode(padded(sources) if same_length else packed(framed(sources)))
    outputs = [[] for _ in sources]
    alive, room = torch.arange(len(sources)), torch.tensor(limits)
    tokens = torch.full((len(sources),), SOS)
    while len(alive):
        h, state = model.read(model.decoder, tokens[None], state)
        tokens = model.logits(model.attend(h, memory)[0])[:, EOS:].argmax(1).cpu() + EOS
        for sentence, token in zip(alive.tolist(), tokens.tolist(), strict=True):
            if token != EOS:
                outputs[sentence].append(token)
        room -= 1
        going = ((tokens != EOS) & (room > 0)).nonzero()[:, 0]
        if len(going) < len(alive):
            alive, room, tokens = alive[going], room[going], tokens[going]
            parts = [part[:, going] for part in as_tuple(state)]
            state = tuple(parts) if len(parts) > 1 else parts[0]
            memory = memory and [part[going] for part in memory]
    return outputs
