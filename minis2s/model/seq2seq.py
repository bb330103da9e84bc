"""The encoder-decoder of Sutskever, Vinyals and Le (2014), with its loss and its gradients."""

from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, device_module, keep_freed_memory
from minis2s.errors import InputError
from minis2s.layers.softmax import CrossEntropyCache, cross_entropy_backward, cross_entropy_forward
from minis2s.model.batch import Batch, Sentences, framed, host_ids, pack_batch, unpadded
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.decoder import Decoder, DecoderCache
from minis2s.model.encoder import Encoder, EncoderCache
from minis2s.model.noise import Noise, draw_noise
from minis2s.model.params import Parameters, count_entries
from minis2s.model.shapes import parameter_shapes

MAX_PARAMETERS = 2_000_000_000

Seed = int | np.random.Generator | None


class Loss(NamedTuple):
    """Cross-entropy as a sum and a count, so that batches of any size add up."""

    total: Array  # a scalar, left on the device
    tokens: int
    smoothed: Array  # the total with label smoothing: `backward` differentiates this over `tokens`

    @property
    def mean(self) -> float:
        return float(self.total) / self.tokens


class Cache(NamedTuple):
    batch: Batch
    noise: Noise  # with the tokens that were fed: pass it to `forward` to replay this pass
    encoder: EncoderCache
    decoder: DecoderCache
    loss: CrossEntropyCache


class Seq2Seq:
    def __init__(self, config: ModelConfig, *, seed: Seed = 0, device: str = "cpu") -> None:
        """A model with fresh, uniform weights. A seed means the same on both devices."""
        xp = device_module(device)
        shapes = parameter_shapes(config)
        if (count := count_entries(shapes)) > MAX_PARAMETERS:
            raise InputError(
                f"the model would have {count:,} parameters, and the limit is {MAX_PARAMETERS:,}: "
                "lower --hidden, --embedding or --layers"
            )
        flat = np.random.default_rng(seed).random(count, dtype=np.float32)
        flat -= 0.5
        flat *= 2 * INITIAL_RANGE
        self.config = config
        self.params = Parameters(shapes, xp.asarray(flat, dtype=config.dtype))
        for side in ("encoder", "decoder"):
            self.params[f"{side}.embedding.weight"] *= config.embedding_range / INITIAL_RANGE
        self.encoder = Encoder(config, self.params)
        self.decoder = Decoder(config, self.params)

    def batch(self, sources: Sentences, targets: Sentences) -> Batch:
        """Check, frame and pack pairs of id sequences, given without <sos>, <eos> or <pad>."""
        xp = array_module(self.params.flat)
        return pack_batch(framed(sources), framed(targets), self.config, xp)

    def noise(
        self, batch: Batch, rng: Seed = None, *, teacher_forcing: float = 0.5, dropout: bool = True
    ) -> Noise:
        """Draw the dropout masks and the teacher-forcing coins for one forward pass."""
        rate = self.config.dropout if dropout else 0
        return draw_noise(self.config, batch, np.random.default_rng(rng), teacher_forcing, rate)

    def forward(
        self, batch: Batch, noise: Noise | None = None, *, label_smoothing: float = 0.0
    ) -> tuple[Loss, Cache]:
        """The loss over all target tokens. Without `noise`: no dropout, full teacher forcing."""
        noise = noise or self.noise(batch, 0, teacher_forcing=1, dropout=False)
        context, encoder_cache = self.encoder.forward(batch.source, noise.source_masks)
        logits, decoder_cache = self.decoder.forward(batch, context, noise)
        losses, loss_cache = cross_entropy_forward(logits, batch.targets, label_smoothing)

        noise = noise._replace(fed=decoder_cache.side.ids)
        cache = Cache(batch, noise, encoder_cache, decoder_cache, loss_cache)
        return Loss(loss_cache.unsmoothed.sum(), len(losses), losses.sum()), cache

    def backward(
        self, cache: Cache, out: Parameters | None = None, dlosses: Array | None = None
    ) -> Parameters:
        """The gradient of the mean loss by every parameter. `out` is overwritten, not added to.

        With `dlosses` (N,), it is that of Σ dlosses ⊙ losses, over the packed target tokens.
        """
        keep_freed_memory()
        xp = array_module(self.params.flat)
        grads = self.params.zeros_like() if out is None else out
        batch = cache.batch

        if dlosses is None:
            dlosses = xp.full(len(batch.targets), 1 / len(batch.targets), self.config.dtype)
        dlogits = cross_entropy_backward(dlosses, cache.loss)
        dcontext = self.decoder.backward(dlogits, batch.packing, cache.decoder, grads)
        self.encoder.backward(dcontext, batch.source, cache.encoder, grads)
        return grads

    def __call__(
        self, source: Any, target: Any, teacher_forcing_ratio: float = 0.5, *, rng: Seed = None
    ) -> Array:
        """Logits [length, batch, vocabulary] for padded [length, batch] ids, without dropout.

        Row t scores target[t]. Nothing predicts <sos>, so row 0 is zero. Every column is decoded to
        the full length, so the rows under a target's padding are what stepping on would give.
        """
        xp = array_module(self.params.flat)
        target = host_ids(target, 2)
        shape = (*target.shape, self.config.target_vocab_size)
        outputs: Array = xp.zeros(shape, self.config.dtype)
        if len(target) > 1:
            batch = pack_batch(unpadded(source), list(target.T), self.config, xp)
            noise = self.noise(batch, rng, teacher_forcing=teacher_forcing_ratio, dropout=False)
            context, _ = self.encoder.forward(batch.source)
            logits, _ = self.decoder.forward(batch, context, noise)
            outputs[1:] = logits.reshape(outputs[1:].shape)  # equal lengths pack without reordering
        return outputs
