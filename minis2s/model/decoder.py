"""The decoder starts from the context, and scores the next token after each one that it is fed.

Shapes: N packed target rows, B sequences, V target vocabulary, H hidden units, L layers.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.cell import State
from minis2s.layers.linear import LinearCache, LinearWeights, linear_backward, linear_forward
from minis2s.layers.packing import Packing, spans
from minis2s.layers.stack import Masks
from minis2s.model.batch import Batch, check_ids, host_ids
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.side import Side, SideCache, select


class DecoderCache(NamedTuple):
    side: SideCache
    output: LinearCache


class Decoder(Side):
    name = "decoder"

    def __call__(self, tokens: Any, *state: Array) -> tuple[Array, ...]:
        """One step: (tokens [batch], hidden, cell) → (logits [batch, vocabulary], hidden, cell)."""
        xp = array_module(self.params.flat)
        ids = host_ids(tokens, 1)
        check_ids(ids, self.config.target_vocab_size, "target")
        state = tuple(xp.asarray(part, dtype=self.config.dtype) for part in state)
        shape = (self.config.layers, len(ids), self.config.hidden)
        if (found := [part.shape for part in state]) != [shape] * len(self.cell.states):
            names = " and ".join(self.cell.states)
            raise InputError(f"the decoder needs {names} of shape {shape}, not {found}")
        logits, state, _ = self.advance(xp.asarray(ids), [len(ids)], state)
        return logits, *state

    def advance(
        self,
        ids: Array,
        sizes: Sequence[int],
        state: State,
        masks: Masks | None = None,
        out: Array | None = None,
    ) -> tuple[Array, State, DecoderCache]:
        """Feed a span of steps whose inputs are known. Training and search both go through here."""
        h, state, side_cache = self._read(ids, sizes, state, masks)
        logits, output_cache = linear_forward(h, self._output(self.params), out)
        return logits, state, DecoderCache(side_cache, output_cache)

    def forward(self, batch: Batch, context: State, noise: Noise) -> tuple[Array, DecoderCache]:
        """Return the logits (N, V) of every step.

        A step that is fed an argmax has to wait for the logits before it, so the steps are cut into
        spans there. Under full teacher forcing, and in a replay, there is a single span.
        """
        xp = array_module(batch.inputs)
        fed, cuts = batch.inputs.copy(), noise.free_steps
        if noise.fed is not None:
            fed, cuts = noise.fed, ()
        logits = xp.empty((len(fed), self.config.target_vocab_size), self.config.dtype)
        state = select(context, batch.packing.order)

        caches, last_step = [], None
        for rows, sizes in spans(batch.packing.sizes, cuts):
            if last_step is not None:
                fed[rows][: sizes[0]] = last_step[: sizes[0]].argmax(axis=1)
            masks = [None if mask is None else mask[rows] for mask in noise.target_masks]
            span_logits, state, cache = self.advance(fed[rows], sizes, state, masks, logits[rows])
            last_step = span_logits[-sizes[-1] :]
            caches.append(cache)

        # An argmax passes no gradient, so to the backward pass this was one span over `fed`.
        by_layer = zip(*(cache.side.steps for cache in caches), strict=True)
        steps = [list(chain(*layer_spans)) for layer_spans in by_layer]
        h = xp.concatenate([cache.output.x for cache in caches])
        return logits, DecoderCache(
            SideCache(fed, noise.target_masks, steps), caches[0].output._replace(x=h)
        )

    def backward(
        self, dlogits: Array, packing: Packing, cache: DecoderCache, grads: Parameters
    ) -> State:
        """Return the gradient of the context, in the caller's order."""
        dh = linear_backward(dlogits, cache.output, self._output(grads))
        dfinal = self._zero_state(packing.sizes[0])  # nothing reads the decoder's last state
        return select(self._read_backward(dh, dfinal, cache.side, grads), packing.inverse)

    def _output(self, tensors: Parameters) -> LinearWeights:
        return LinearWeights(tensors["decoder.fc_out.weight"], tensors["decoder.fc_out.bias"])
