"""The encoder-decoder of Sutskever, Vinyals and Le (2014), with its loss and its gradients.

Each backward pass is its forward pass, read upwards.

Shapes: N packed rows, V target vocabulary.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from minis2s import layers
from minis2s.backend import Array, array_module, device_module, require_shape, to_device
from minis2s.cells import find_cell
from minis2s.errors import Seed, seeded_generator
from minis2s.layers.attention import ATTENTIONS
from minis2s.layers.cell import Cell, State
from minis2s.layers.door import checked_truncate
from minis2s.layers.feedforward import LinearCache
from minis2s.layers.packing import Packing
from minis2s.layers.softmax import CrossEntropyCache
from minis2s.model import padded
from minis2s.model.batch import Batch, Sentences, Source, framed, pack_batch
from minis2s.model.config import ModelConfig
from minis2s.model.context import Context, ContextCache, Memory, context_backward, context_forward
from minis2s.model.feeding import feed_decoder
from minis2s.model.noise import NO_NOISE, Noise, draw_noise
from minis2s.model.params import Parameters, initial_parameters
from minis2s.model.readout import ReadoutCache, readout_backward, readout_forward
from minis2s.model.side import Side, SideCache
from minis2s.model.weights import DecoderWeights, EncoderWeights


class EncoderCache(NamedTuple):
    side: SideCache
    context: ContextCache | None  # only if bidirectional, or with attention


class Encoder:
    __call__ = padded.encode

    def __init__(self, config: ModelConfig, params: Parameters, cell: Cell) -> None:
        self.config, self.params = config, params
        self.side = Side(cell, config.embedding_scale, bidirectional=config.bidirectional)

    def forward(self, source: Source, noise: Noise = NO_NOISE) -> tuple[Context, EncoderCache]:
        """Read the source. In the classic model, the context is the last state and nothing else."""
        (ids, packing), weights = source, self.params.tree.encoder
        zeros = [None] * self.config.layers
        y, finals, side = self.side.forward(ids, packing, zeros, weights.side, noise.source_masks)
        if weights.context is None:
            return Context(finals), EncoderCache(side, None)
        context, context_cache = context_forward(y, finals, packing, weights.context)
        return context, EncoderCache(side, context_cache)

    def backward(
        self, dcontext: Context, cache: EncoderCache, grads: EncoderWeights, truncate: int = 0
    ) -> None:
        dy, dfinals = None, dcontext.state
        if cache.context and grads.context:
            dy, dfinals = context_backward(dcontext, cache.context, grads.context)
        if dy is None:  # without attention, only the last state reaches the loss
            dh, rows = dfinals[0][0], len(cache.side.embedding.ids)
            dy = array_module(dh).zeros((rows, dh.shape[1]), dh.dtype)
        self.side.backward(dy, dfinals, cache.side, grads.side, truncate)


class DecoderCache(NamedTuple):
    side: SideCache
    readout: ReadoutCache | None  # only with attention
    output: LinearCache


class Decoder:
    __call__ = padded.decode_step

    def __init__(self, config: ModelConfig, params: Parameters, cell: Cell) -> None:
        self.config, self.params = config, params
        self.side = Side(cell, config.embedding_scale, tied=config.tie_weights)

    def forward(
        self, ids: Array, packing: Packing, context: Context, noise: Noise, out: Array | None = None
    ) -> tuple[Array, list[State], DecoderCache]:
        """Score the token after each of `ids`. Return the logits (N, V) and the last state."""
        (state, memory), weights = context, self.params.tree.decoder
        h, finals, side = self.side.forward(ids, packing, state, weights.side, noise.target_masks)
        features, readout = self.read_out(h, packing, memory, noise.feature_mask)
        logits, output = layers.linear_forward(features, weights.output, out, reuse=True)
        return logits, finals, DecoderCache(side, readout, output)

    def read_out(
        self, h: Array, packing: Packing, memory: Memory | None, mask: Array | None
    ) -> tuple[Array, ReadoutCache | None]:
        """What the output layer reads. Without attention, that is h itself."""
        score, weights = ATTENTIONS[self.config.attention], self.params.tree.decoder.readout
        if not (score and weights and memory):
            return h, None
        return readout_forward(h, packing, memory, weights, score, mask)

    def backward(
        self, dlogits: Array, cache: DecoderCache, grads: DecoderWeights, truncate: int = 0
    ) -> Context:
        dh = layers.linear_backward(dlogits, cache.output, grads.output)
        dmemory = None
        if cache.readout and grads.readout:
            dh, dmemory = readout_backward(dh, cache.readout, grads.readout)
        zeros = [None] * self.config.layers  # nothing reads the decoder's last state
        return Context(self.side.backward(dh, zeros, cache.side, grads.side, truncate), dmemory)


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
    stamp: object  # of the weights that this pass used


class Seq2Seq:
    __call__ = padded.decode_all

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
        pairs = framed(sources), framed(targets)
        padded.require_no_padding(*pairs)
        return to_device(array_module(self.params.flat), pack_batch(*pairs, self.config))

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
        noise, packing = noise or NO_NOISE, batch.packing
        context, encoder = self.encoder.forward(batch.source, noise)
        if noise.fed is None and len(noise.free_steps):
            logits, decoder = feed_decoder(self.decoder, batch, context, noise)
        else:
            ids = batch.inputs if noise.fed is None else noise.fed
            logits, _, decoder = self.decoder.forward(ids, packing, context, noise)
        losses, loss_cache = layers.cross_entropy_forward(
            logits, batch.targets, label_smoothing, reuse=True
        )

        real = packing.real.astype(self.config.dtype)  # 0 on spare rows, which do not count
        loss = Loss((loss_cache.unsmoothed * real).sum(), packing.tokens, (losses * real).sum())
        noise = noise._replace(fed=decoder.side.embedding.ids)
        return loss, Cache(batch, noise, encoder, decoder, loss_cache, self.params.stamp)

    def backward(
        self,
        cache: Cache,
        out: Parameters | None = None,
        dlosses: Array | float | None = None,
        *,
        truncate: int = 0,
        add: bool = False,
    ) -> Parameters:
        """The gradient of the mean loss for every parameter: written into `out`, or added to it.

        With `dlosses` (N,), it is that of Σ dlosses ⊙ losses, over the packed target tokens.
        With `truncate`, no gradient passes between one chunk of that many steps and the next.
        """
        truncate = checked_truncate(truncate)
        if cache.stamp != self.params.stamp:
            raise RuntimeError("the weights have changed since this cache: run forward again")
        grads = self.params.zeros_like() if out is None or add else out
        packing = cache.batch.packing
        dlosses = 1 / packing.tokens if dlosses is None else dlosses
        if getattr(dlosses, "size", 1) > 1:
            require_shape("dlosses", dlosses, packing.real.shape)

        dlosses = packing.real.astype(self.config.dtype) * dlosses
        dlogits = layers.cross_entropy_backward(dlosses, cache.loss)
        dcontext = self.decoder.backward(dlogits, cache.decoder, grads.tree.decoder, truncate)
        self.encoder.backward(dcontext, cache.encoder, grads.tree.encoder, truncate)
        if add and out is not None:
            out.flat += grads.flat
        return grads if out is None else out


def copy_model(model: Seq2Seq, device: str, **changes: Any) -> Seq2Seq:
    """The same weights on this device. `changes` may give another dtype or dropout."""
    copy = Seq2Seq(replace(model.config, **changes), device=device)
    copy.params.load(model.params)
    return copy
