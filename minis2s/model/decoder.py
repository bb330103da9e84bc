"""The decoder starts from the context, and scores the next token after each one that it is fed.

Shapes: N packed target rows, B sequences, V target vocabulary, H hidden units, L layers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.cell import Cell
from minis2s.layers.linear import LinearCache, affine, linear_backward
from minis2s.layers.packing import Grid, Packing, Span, single_step, span_grid, spans
from minis2s.layers.stack import stack_final
from minis2s.model.batch import Batch, check_ids, host_ids
from minis2s.model.config import ModelConfig
from minis2s.model.context import Context
from minis2s.model.noise import NO_NOISE, Noise
from minis2s.model.params import Parameters
from minis2s.model.readout import ReadoutCache, readout_backward, readout_begin, readout_forward
from minis2s.model.side import Side, SideCache
from minis2s.model.weights import DecoderWeights


class DecoderCache(NamedTuple):
    side: SideCache
    readout: ReadoutCache | None  # only with attention
    output: LinearCache


class Decoder:
    def __init__(self, config: ModelConfig, params: Parameters, cell: Cell) -> None:
        self.config = config
        self.params = params
        self.side = Side(config, cell, directions=1)

    def forward(self, batch: Batch, context: Context, noise: Noise) -> tuple[Array, DecoderCache]:
        """Return the logits (N, V) of every step.

        A step that is fed an argmax needs the logits of the step before, so a new span begins
        there. Under full teacher forcing, and when the fed tokens are given, there is one span.
        """
        xp, packing = array_module(batch.inputs), batch.packing
        fed = batch.inputs.copy() if noise.fed is None else noise.fed
        cuts = noise.free_steps if noise.fed is None else ()
        cache = self._begin(fed, packing, context.select(packing.order), noise)
        logits = xp.empty((len(fed), self.config.target_vocab_size), self.config.dtype)

        for span in spans(packing, cuts):
            t = span.steps.start
            if t > 0:  # this step is fed the argmax of the step before
                now, before = packing.steps[t].tokens, packing.steps[t - 1].tokens
                guess = logits[before][: packing.sizes[t]].argmax(axis=1)  # some sequences ended
                if noise.forced is not None:  # only in a CUDA graph, which cannot branch on a coin
                    guess = xp.where(noise.forced[t] != 0, fed[now], guess)
                fed[now] = guess
            self._advance(span, span_grid(packing, span), cache, out=logits[span.rows])
        return logits, cache

    def backward(
        self, dlogits: Array, cache: DecoderCache, grads: DecoderWeights, truncate: int = 0
    ) -> Context:
        """Return the gradient of the context, in the caller's order.

        No gradient passes through an argmax, so the spans make no difference to the time loop.
        """
        packing, tied = cache.side.packing, self.config.tie_weights
        dh = linear_backward(dlogits, cache.output, grads.output)
        dmemory = None
        if cache.readout is not None and grads.readout is not None:
            dh, dmemory = readout_backward(dh, cache.readout, grads.readout)
        dfinal = self.side.zero_state(packing)  # nothing reads the decoder's last state
        dstate = self.side.backward(dh, dfinal, cache.side, grads.side, truncate, tied)
        return Context(dstate, dmemory).select(packing.inverse)

    def step(self, ids: Array, context: Context, beam: int = 1) -> tuple[Array, Context]:
        """Feed one token to each row of the state, for a search. Return the logits (rows, V).

        Each sentence has `beam` consecutive rows, and they all attend to its one memory.
        """
        xp = array_module(ids)
        packing, rows = single_step(len(ids), xp), xp.arange(len(ids))
        grid = Grid((len(ids) // beam, beam), sequence=rows // beam, position=rows % beam)
        cache = self._begin(ids, packing, context, NO_NOISE)
        (span,) = spans(packing)
        logits = self._advance(span, grid, cache)
        return logits, Context(stack_final(cache.side.layers), context.memory)

    def __call__(self, tokens: Any, *state: Array) -> tuple[Array, ...]:
        """One step: (tokens [batch], hidden, cell) → (logits [batch, vocabulary], hidden, cell).

        The state is whatever the encoder, or the step before, returned.
        """
        xp = array_module(self.params.flat)
        ids = host_ids(tokens, 1)
        check_ids(ids, self.config.target_vocab_size, "target")
        logits, context = self.step(xp.asarray(ids), self._checked_context(state, len(ids)))
        return logits, *context.flat()

    def _begin(self, fed: Array, packing: Packing, context: Context, noise: Noise) -> DecoderCache:
        """One cache for all the steps. Each span fills its own rows of it."""
        weights = self.params.tree.decoder
        side = self.side.begin(
            fed, packing, context.state, weights.side, noise.target_masks, noise.target_nudges
        )
        h = side.recurrent[-1].y  # the top layer's output
        if weights.readout is None or context.memory is None:
            return DecoderCache(side, None, LinearCache(h, weights.output.weight))
        readout = readout_begin(h, context.memory, noise.feature_mask, weights.readout)
        return DecoderCache(side, readout, LinearCache(readout.features, weights.output.weight))

    def _advance(
        self, span: Span, grid: Grid, cache: DecoderCache, out: Array | None = None
    ) -> Array:
        """Return one span's logits. Training and search both go through here."""
        h = self.side.forward(span, cache.side)
        if cache.readout is not None:
            readout_forward(h, span.rows, grid, cache.readout)
        features = cache.output.x[span.rows]  # h, or with attention what the readout just wrote
        return affine(features, self.params.tree.decoder.output, out)

    def _checked_context(self, arrays: Sequence[Array], batch: int) -> Context:
        xp, config, states = array_module(self.params.flat), self.config, self.side.cell.states
        needed: dict[str, tuple[int, ...]]
        needed = dict.fromkeys(states, (config.layers, batch, config.hidden))
        if config.attention != "none":
            length = len(arrays[-1]) if arrays else 0
            needed["keys"] = (length, batch, config.hidden)
            needed["values"] = (length, batch, config.directions("encoder") * config.hidden)
            needed["mask"] = (length, batch)
        found = [tuple(part.shape) for part in arrays]
        if found != list(needed.values()):
            raise InputError(
                f"the decoder needs {' and '.join(needed)} of shapes {list(needed.values())}, "
                f"not {found}"
            )
        dtypes = [bool if part.ndim == 2 else config.dtype for part in arrays]  # the mask is 2-D
        return Context.from_flat(tuple(map(xp.asarray, arrays, dtypes)), len(states))
