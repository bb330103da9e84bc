"""The decoder starts from the context, and scores the next token after each one that it is fed.

Shapes: N packed target rows, B sequences, V target vocabulary, H hidden units, L layers.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.linear import LinearCache, LinearWeights, linear_backward, linear_forward
from minis2s.layers.packing import Packing, spans
from minis2s.layers.stack import Masks
from minis2s.model.batch import Batch, check_ids, host_ids
from minis2s.model.context import Context, Memory
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.readout import ReadoutCache, readout_backward, readout_forward
from minis2s.model.side import Side, SideCache


class DecoderCache(NamedTuple):
    side: SideCache
    h: Array  # (N, H) of the top layer
    readout: ReadoutCache | None  # None without attention
    output: LinearCache


class Decoder(Side):
    name = "decoder"

    def __call__(self, tokens: Any, *state: Array) -> tuple[Array, ...]:
        """One step: (tokens [batch], hidden, cell) → (logits [batch, vocabulary], hidden, cell).

        The state is whatever the encoder, or the step before, returned.
        """
        xp = array_module(self.params.flat)
        ids = host_ids(tokens, 1)
        check_ids(ids, self.config.target_vocab_size, "target")
        context = self._checked_context(state, len(ids))
        logits, context, _ = self.advance(xp.asarray(ids), [len(ids)], context)
        return logits, *context.flat()

    def advance(
        self,
        ids: Array,
        sizes: Sequence[int],
        context: Context,
        masks: Masks | None = None,
        feature_mask: Array | None = None,
        *,
        out: Array | None = None,
        beam: int = 1,
    ) -> tuple[Array, Context, DecoderCache]:
        """Feed a span of steps whose inputs are known. Training and search both go through here.

        Beam search feeds one step of `beam` hypotheses for each sentence. They share its memory,
        so attention takes them as it would take `beam` steps.
        """
        h, state, side_cache = self.read(ids, sizes, context.state, masks)
        queries = [n // beam for n in sizes] * beam
        features, readout_cache = self._readout(h, queries, context.memory, feature_mask)
        logits, output_cache = linear_forward(features, self._output(self.params), out)
        cache = DecoderCache(side_cache, h, readout_cache, output_cache)
        return logits, Context(state, context.memory), cache

    def forward(self, batch: Batch, context: Context, noise: Noise) -> tuple[Array, DecoderCache]:
        """Return the logits (N, V) of every step.

        A step that is fed an argmax has to wait for the logits before it, so the steps are cut into
        spans there. Under full teacher forcing, and in a replay, there is a single span.
        """
        xp = array_module(batch.inputs)
        fed, cuts = batch.inputs.copy(), noise.free_steps
        if noise.fed is not None:
            fed, cuts = noise.fed, ()
        logits = xp.empty((len(fed), self.config.target_vocab_size), self.config.dtype)
        context = context.select(batch.packing.order)

        caches, last_step = [], None
        for rows, sizes in spans(batch.packing.sizes, cuts):
            if last_step is not None:
                fed[rows][: sizes[0]] = last_step[: sizes[0]].argmax(axis=1)
            *masks, feature_mask = (
                None if mask is None else mask[rows]
                for mask in (*noise.target_masks, noise.feature_mask)
            )
            span_logits, context, cache = self.advance(
                fed[rows], sizes, context, masks, feature_mask, out=logits[rows]
            )
            last_step = span_logits[-sizes[-1] :]
            caches.append(cache)
        if not cuts:
            return logits, cache

        # An argmax passes no gradient, so to the backward pass this was one span over `fed`.
        by_layer = zip(*(cache.side.steps for cache in caches), strict=True)
        side = SideCache(fed, noise.target_masks, [list(chain(*steps)) for steps in by_layer])
        h = xp.concatenate([cache.h for cache in caches])
        x, readout = self._readout(h, batch.packing.sizes, context.memory, noise.feature_mask)
        return logits, DecoderCache(side, h, readout, cache.output._replace(x=x))

    def backward(
        self, dlogits: Array, packing: Packing, cache: DecoderCache, grads: Parameters
    ) -> Context:
        """Return the gradient of the context, in the caller's order."""
        dh, dmemory = linear_backward(dlogits, cache.output, self._output(grads)), None
        if cache.readout is not None:
            dh, dmemory = readout_backward(dh, cache.readout, grads)
        dfinal = self._zero_state(packing.sizes[0])  # nothing reads the decoder's last state
        dstate = self.read_backward(dh, dfinal, cache.side, grads, tied=self.config.tie_weights)
        return Context(dstate, dmemory).select(packing.inverse)

    def _readout(
        self, h: Array, sizes: Sequence[int], memory: Memory | None, mask: Array | None
    ) -> tuple[Array, ReadoutCache | None]:
        return (h, None) if memory is None else readout_forward(h, sizes, memory, mask, self.params)

    def _output(self, tensors: Parameters) -> LinearWeights:
        weight = "embedding" if self.config.tie_weights else "fc_out"
        return LinearWeights(tensors[f"decoder.{weight}.weight"], tensors["decoder.fc_out.bias"])

    def _checked_context(self, arrays: Sequence[Array], batch: int) -> Context:
        xp, config = array_module(self.params.flat), self.config
        found = [tuple(part.shape) for part in arrays]
        needed: dict[str, tuple[int, ...]]
        needed = dict.fromkeys(self.cell.states, (config.layers, batch, config.hidden))
        if config.attention != "none":
            length, width = len(arrays[-1]) if arrays else 0, config.directions("encoder")
            needed["keys"] = (length, batch, config.hidden)
            needed["values"] = (length, batch, width * config.hidden)
            needed["mask"] = (length, batch)
        if found != list(needed.values()):
            raise InputError(
                f"the decoder needs {' and '.join(needed)} of shapes {list(needed.values())}, "
                f"not {found}"
            )
        moved = (xp.asarray(part, bool if part.ndim == 2 else config.dtype) for part in arrays)
        return Context.from_flat(tuple(moved), len(self.cell.states))
