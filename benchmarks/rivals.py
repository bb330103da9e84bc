"""The classic model in PyTorch, with its loss written in three ways.

The tests hold each of them to our loss, so that the benchmark compares like with like.
Sentences are lists of ids without <sos> and <eos>.
"""

import random

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_sequence

from minis2s.backend import to_host
from minis2s.symbols import EOS, PAD, SOS


class TorchSeq2Seq(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = self._side(config, config.source_vocab_size, config.source_embedding)
        self.decoder = self._side(config, config.target_vocab_size, config.target_embedding)
        self.decoder.fc_out = nn.Linear(config.hidden, config.target_vocab_size)

    @staticmethod
    def _side(config, vocab_size, width):
        side = nn.Module()
        side.embedding = nn.Embedding(vocab_size, width)
        between_layers = config.dropout if config.layers > 1 else 0
        side.rnn = nn.LSTM(width, config.hidden, config.layers, dropout=between_layers)
        return side

    @classmethod
    def like(cls, model):
        """A copy of one of our models."""
        twin = cls(model.config).to(getattr(torch, model.config.dtype))
        twin.load_state_dict({name: torch.tensor(to_host(t)) for name, t in model.params.items()})
        return twin

    @property
    def device(self):
        return self.decoder.fc_out.weight.device

    def read(self, side, ids, state=None):
        ids = ids.to(self.device)
        if isinstance(ids, PackedSequence):
            return side.rnn(ids._replace(data=self.dropout(side.embedding(ids.data))), state)
        return side.rnn(self.dropout(side.embedding(ids)), state)


def framed(sentences):
    return [torch.tensor([SOS, *sentence, EOS]) for sentence in sentences]


def padded(sentences):
    return pad_sequence(framed(sentences), padding_value=PAD)


def tutorial_loss(model, sources, targets, teacher_forcing=0.5):
    """The tutorial's method: padded, one decoder step at a time, into a dense array of logits."""
    target = padded(targets).to(model.device)
    _, state = model.read(model.encoder, padded(sources))
    weight = model.decoder.fc_out.weight
    logits = weight.new_zeros(*target.shape, len(weight))
    fed = target[0]
    for t in range(1, len(target)):
        h, state = model.read(model.decoder, fed[None], state)
        logits[t] = scores = model.decoder.fc_out(h[0])
        best = scores.argmax(dim=1)
        fed = target[t] if random.random() < teacher_forcing else best
    return cross_entropy(logits[1:].flatten(0, 1), target[1:].flatten(), ignore_index=PAD)


def packed_loss(model, sources, targets):
    """Full teacher forcing on packed sequences: no work on padding, but no oneDNN either."""
    targets = framed(targets)
    inputs = pack_sequence([target[:-1] for target in targets], enforce_sorted=False)
    answers = pack_sequence([target[1:] for target in targets], enforce_sorted=False)
    _, state = model.read(model.encoder, pack_sequence(framed(sources), enforce_sorted=False))
    h, _ = model.read(model.decoder, inputs, state)
    return cross_entropy(model.decoder.fc_out(h.data), answers.data.to(model.device))


def dense_loss(model, sources, targets):
    """Full teacher forcing on padded arrays, which suits oneDNN and cuDNN best."""
    target = padded(targets)
    real = (target[1:] != PAD).flatten().nonzero()[:, 0]  # found on the host, to spare a wait
    answers, real = target[1:].flatten()[real].to(model.device), real.to(model.device)
    _, state = model.read(model.encoder, padded(sources))
    h, _ = model.read(model.decoder, target[:-1], state)
    return cross_entropy(model.decoder.fc_out(h.flatten(0, 1).index_select(0, real)), answers)
