"""Feed the decoder its own argmax, at the steps that teacher forcing leaves free.

A free step needs the logits of the step before it. So the steps are cut into spans, each of which
begins at a free step, and the decoder is called once for each span. No gradient passes through an
argmax, so the spans' caches are then joined into the cache of one call on all the steps.
"""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from minis2s.backend import Array, array_module, concatenate, map_leaves
from minis2s.layers.packing import Grid, Packing
from minis2s.layers.recurrent import Steps
from minis2s.model.batch import Batch
from minis2s.model.context import Context
from minis2s.model.noise import Noise

if TYPE_CHECKING:
    from minis2s.model.seq2seq import Decoder, DecoderCache


def feed_decoder(
    decoder: "Decoder", batch: Batch, context: Context, noise: Noise
) -> "tuple[Array, DecoderCache]":
    """Return the logits (N, V) and the cache of all the steps."""
    xp, packing, config = array_module(batch.inputs), batch.packing, decoder.config
    steps, free = packing.steps, noise.free_steps
    # A CUDA graph cannot branch. There every step is a span, and an array says which are free.
    in_graph = isinstance(free, xp.ndarray) and free.dtype == bool
    cuts = [t for t in range(1, len(steps)) if in_graph or t in free]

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
    return logits, join(caches, packing)


def span_packing(whole: Packing, steps: slice, rows: slice) -> Packing:
    """Its states stay sorted by length. The last one has only the sentences of its last step."""
    sizes = whole.sizes[steps]
    (sentences, _), sequence, position = whole.grid
    grid = Grid((sentences, len(sizes)), sequence[rows], position[rows] - steps.start)
    last = slice(-sizes[-1], None)
    return whole._replace(sizes=sizes, sequences=sizes[0], order=slice(None), last=last, grid=grid)


def join(parts: Sequence[Any], whole: Packing) -> Any:
    """The cache of one call on all the steps, from those of consecutive spans."""
    first = parts[0]
    if isinstance(first, Packing):
        return whole
    if isinstance(first, Steps):  # an entry for each step
        steps = Steps(whole, first.weights)
        steps.extend(step for part in parts for step in part)
        return steps
    if all(part is first for part in parts):  # what all calls share, such as the weights
        return first
    if isinstance(first, tuple):
        build = getattr(first, "_make", tuple)  # a named tuple is built by its `_make`
        return build(join(field, whole) for field in zip(*parts, strict=True))
    # An array has a row for each token. Attention's have three axes or more: (B, T, ...).
    return concatenate(parts, axis=0 if first.ndim < 3 else 1)
