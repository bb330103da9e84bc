"""Feed the decoder its own argmax, at the steps that teacher forcing leaves free.

A free step needs the logits of the step before it. So the steps are cut into spans, each of which
begins at a free step, and the decoder is called once for each span. No gradient passes through an
argmax, so the spans' caches are then joined into the cache of one call on all the steps.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

from minis2s.backend import Array, array_module, concatenate, join_trees, map_leaves
from minis2s.layers.door import TAPES
from minis2s.layers.loop_types import LoopCache
from minis2s.layers.packing import Grid, Packing
from minis2s.model.batch import Batch
from minis2s.model.context import Context
from minis2s.model.noise import Noise


def feed_decoder(decoder: Any, batch: Batch, context: Context, noise: Noise) -> tuple[Array, Any]:
    """Return the logits (N, V), and the Decoder's cache of all the steps."""
    xp, packing, config = array_module(batch.inputs), batch.packing, decoder.config
    steps, free = packing.steps, noise.free_steps
    # A CUDA graph cannot branch. There every step is a span, and an array says which are free.
    in_graph = isinstance(free, xp.ndarray) and free.dtype == bool
    cuts = [t for t in range(1, len(steps)) if in_graph or t in free]
    if not cuts:
        logits, _, cache = decoder.forward(batch.inputs, packing, context, noise)
        return logits, cache

    fed, caches = batch.inputs.copy(), []
    logits = xp.empty((len(fed), config.target_vocab_size), config.dtype)
    state = map_leaves(itemgetter(packing.order), context.state)  # the longest sentence first
    for first, end in pairwise([0, *cuts, len(steps)]):
        now, going_on = steps[first].tokens, slice(packing.sizes[first])  # some sentences ended
        if first > 0:
            guess = logits[steps[first - 1].tokens][going_on].argmax(axis=1)
            fed[now] = xp.where(free[first], guess, fed[now]) if in_graph else guess

        rows = slice(now.start, steps[end - 1].tokens.stop)
        target, feature = map_leaves(itemgetter(rows), (noise.target_masks, noise.feature_mask))
        masks = Noise(target_masks=target, feature_mask=feature)
        start = Context(map_leaves(itemgetter(going_on), state), context.memory)
        span = span_packing(packing, slice(first, end), rows)
        _, state, cache = decoder.forward(fed[rows], span, start, masks, out=logits[rows])
        caches.append(cache)

    cache = join_trees(partial(join, packing), [part._replace(readout=None) for part in caches])
    if context.memory:  # a score's cache may have any form, so attention runs again on all steps
        h = concatenate([part.readout.h for part in caches])
        _, readout = decoder.read_out(h, packing, context.memory, noise.feature_mask)
        cache = cache._replace(readout=readout)
    return logits, cache


def span_packing(whole: Packing, steps: slice, rows: slice) -> Packing:
    """Its states stay sorted by length. The last one has only the sentences of its last step."""
    sizes = whole.sizes[steps]
    (sentences, _), sequence, position = whole.grid
    grid = Grid((sentences, len(sizes)), sequence[rows], position[rows] - steps.start)
    last = slice(-sizes[-1], None)
    unsorted = whole._replace(order=slice(None), inverse=slice(None))
    return unsorted._replace(sizes=sizes, sequences=sizes[0], last=last, grid=grid)


def join(whole: Packing, parts: Sequence[Any]) -> Any:
    """One entry of the cache of all the steps, from that entry of each span's cache."""
    if not isinstance(parts[0], LoopCache):
        return concatenate(parts)  # an array with a row for each token
    x, h_prev = join_trees(concatenate, [(part.x, part.h_prev) for part in parts])
    cell_caches = [cell_cache for part in parts for cell_cache in part.cell_caches]
    joined = LoopCache(whole, parts[0].weights, x, h_prev, cell_caches)
    for tape in TAPES.get():
        tape.saw_join(parts, joined)
    return joined
