"""The encoder-decoder of Sutskever, Vinyals and Le (2014), with its loss and its gradients."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from minis2s.arguments import seeded_generator
from minis2s.backend import Array, array_module, device_module, keep_freed_memory, to_device
from minis2s.errors import require_at_least
from minis2s.layers.softmax import CrossEntropyCache, cross_entropy_backward, cross_entropy_forward
from minis2s.model.batch import Batch, Sentences, framed, host_ids, pack_batch, unpadded
from minis2s.model.cells import find_cell
from minis2s.model.config import ModelConfig
from minis2s.model.decoder import Decoder, DecoderCache
from minis2s.model.encoder import Encoder, EncoderCache
from minis2s.model.initial import initial_parameters
from minis2s.model.noise import NO_NOISE, Noise, draw_noise
from minis2s.model.params import Parameters

Seed = int | np.random.Generator | None


class Loss(NamedTuple):
    """Cross-entropy as a sum and a count, so that batches of any size add up."""

    total: Array  # a scalar, left on the device
    tokens: int
    smoothed: Array  # the total with label smoothing: `backward` differentiates smoothed / tokens

    @property
    def mean(self) -> float:
        return float(self.total) / self.tokens


class Cache(NamedTuple):
    batch: Batch
    noise: Noise  # with the tokens that were fed: pass it to `forward` to repeat this pass
    encoder: EncoderCache
    decoder: DecoderCache
    loss: CrossEntropyCache


class Seq2Seq:
    def __init__(self, config: ModelConfig, *, seed: Seed = 0, device: str = "cpu") -> None:
        """A model with fresh weights. A seed means the same on both devices."""
        self.config = config
        self.cell = find_cell(config.cell)
        rng = seeded_generator("seed", seed)
        self.params = initial_parameters(config, rng, device_module(device))
        self.encoder = Encoder(config, self.params, self.cell)
        self.decoder = Decoder(config, self.params, self.cell)

    def batch(self, sources: Sentences, targets: Sentences) -> Batch:
        """Check and pack pairs of id sequences. Give them without <sos>, <eos> or <pad>."""
        xp = array_module(self.params.flat)
        return to_device(xp, pack_batch(framed(sources), framed(targets), self.config))

    def noise(
        self, batch: Batch, rng: Seed = None, *, teacher_forcing: float = 0.5, dropout: bool = True
    ) -> Noise:
        """Draw the dropout masks and the teacher-forcing coins for one forward pass."""
        rate = self.config.dropout if dropout else 0
        return draw_noise(self.config, batch, seeded_generator("rng", rng), teacher_forcing, rate)

    def forward(
        self, batch: Batch, noise: Noise | None = None, *, label_smoothing: float = 0.0
    ) -> tuple[Loss, Cache]:
        """The loss over all target tokens. Without `noise`: no dropout, full teacher forcing."""
        noise = noise or NO_NOISE
        context, encoder_cache = self.encoder.forward(batch.source, noise)
        logits, decoder_cache = self.decoder.forward(batch, context, noise)
        losses, loss_cache = cross_entropy_forward(logits, batch.targets, label_smoothing)

        real = batch.packing.real.astype(self.config.dtype)  # 0 on spare rows, which do not count
        total = (loss_cache.unsmoothed * real).sum()
        loss = Loss(total, batch.packing.tokens, smoothed=(losses * real).sum())
        noise = noise._replace(fed=decoder_cache.side.embedding.ids)
        return loss, Cache(batch, noise, encoder_cache, decoder_cache, loss_cache)

    def backward(
        self,
        cache: Cache,
        out: Parameters | None = None,
        dlosses: Array | float | None = None,
        *,
        truncate: int = 0,
    ) -> Parameters:
        """The gradient of the mean loss for every parameter. `out` is overwritten, not added to.

        With `dlosses` (N,), it is that of Σ dlosses ⊙ losses, over the packed target tokens.
        With `truncate`, no gradient passes between one chunk of that many steps and the next.
        """
        keep_freed_memory()
        require_at_least("truncate", truncate, 0)
        grads = self.params.zeros_like() if out is None else out
        packing = cache.batch.packing
        if dlosses is None:
            dlosses = 1 / packing.tokens

        dlosses = packing.real.astype(self.config.dtype) * dlosses
        dlogits = cross_entropy_backward(dlosses, cache.loss)
        dcontext = self.decoder.backward(dlogits, cache.decoder, grads.tree.decoder, truncate)
        self.encoder.backward(dcontext, cache.encoder, grads.tree.encoder, truncate)
        return grads

    def __call__(
        self, source: Any, target: Any, teacher_forcing_ratio: float = 0.5, *, rng: Seed = None
    ) -> Array:
        """Logits [length, batch, vocabulary] for padded [length, batch] ids, without dropout.

        Row t scores target[t]. Nothing predicts <sos>, so row 0 is zero. The decoder runs every
        column to the full length, so there are logits for a target's padding too.
        """
        xp = array_module(self.params.flat)
        target = host_ids(target, 2)
        shape = (*target.shape, self.config.target_vocab_size)
        outputs: Array = xp.zeros(shape, self.config.dtype)
        if len(target) > 1:
            batch = to_device(xp, pack_batch(unpadded(source), list(target.T), self.config))
            noise = self.noise(batch, rng, teacher_forcing=teacher_forcing_ratio, dropout=False)
            context, _ = self.encoder.forward(batch.source)
            logits, _ = self.decoder.forward(batch, context, noise)
            outputs[1:] = logits.reshape(outputs[1:].shape)  # equal lengths pack without reordering
        return outputs


def copy_model(model: Seq2Seq, device: str, **changes: Any) -> Seq2Seq:
    """The same weights on this device. `changes` may give another dtype or dropout."""
    copy = Seq2Seq(replace(model.config, **changes), device=device)
    copy.params.load(model.params)
    return copy
