"""Recurrent layers on top of each other, with dropout on the input of each.

Shapes: N packed rows, B sequences, L layers, H hidden units, D directions (1 or 2).
Each array of a stack's state is (L, B, D·H).
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from minis2s.backend import Array, array_module
from minis2s.layers.bidirectional import bidirectional_backward, bidirectional_forward
from minis2s.layers.bptt import LayerCache, LayerWeights, bptt_backward, bptt_begin, bptt_forward
from minis2s.layers.cell import Cell, State
from minis2s.layers.dropout import DropoutCache, drop_rows, dropout_backward
from minis2s.layers.packing import Packing, Span

Masks: TypeAlias = Sequence[Array | None]  # a dropout mask for each layer
StackWeights: TypeAlias = Sequence[Sequence[LayerWeights]]  # [layer][direction]


class StackLayer(NamedTuple):
    """The cache of a stack is a list of these, from the bottom up."""

    dropout: DropoutCache
    directions: list[LayerCache]


def stack_begin(
    packing: Packing, initial: State, masks: Masks, weights: StackWeights, cell: Cell
) -> list[StackLayer]:
    """A cache that holds the initial state. The forward pass fills in the rest."""
    layers = []
    for layer, (mask, directions) in enumerate(zip(masks, weights, strict=True)):
        starts = _split(initial, layer, len(directions))
        caches = [bptt_begin(packing, starts[k], directions[k], cell) for k in range(len(starts))]
        layers.append(StackLayer(DropoutCache(mask), caches))
    return layers


def stack_forward(x: Array, span: Span, layers: Sequence[StackLayer]) -> Array:
    """Run the steps of one span, and return the top layer's h. A layer's h is the next one's x."""
    for dropout, directions in layers:
        x = drop_rows(x, span.rows, dropout)
        if len(directions) == 1:
            x = bptt_forward(x, span, directions[0])
        else:
            x = bidirectional_forward(x, span, directions)
    return x


def stack_final(layers: Sequence[StackLayer]) -> State:
    """Each sequence's state at its own last token."""
    return _join([[cache.final for cache in layer.directions] for layer in layers])


def stack_backward(
    dy: Array, dfinal: State, layers: Sequence[StackLayer], grads: StackWeights, truncate: int = 0
) -> tuple[Array, State]:
    """Return (dx, dinitial). A layer's dx is the dy of the layer beneath it."""
    dinitials: list[list[State]] = []
    for layer in reversed(range(len(layers))):
        dropout, directions = layers[layer]
        dfinals = _split(dfinal, layer, len(directions))
        if len(directions) == 1:
            dx, dstart = bptt_backward(dy, dfinals[0], directions[0], grads[layer][0], truncate)
            dstarts = [dstart]
        else:
            dx, dstarts = bidirectional_backward(dy, dfinals, directions, grads[layer], truncate)
        dy = dropout_backward(dx, dropout)
        dinitials.insert(0, dstarts)
    return dy, _join(dinitials)


def _split(state: State, layer: int, directions: int) -> list[State]:
    """One layer of a stack's state, as a state (B, H) for each direction."""
    hidden = state[0].shape[2] // directions
    columns = [slice(k * hidden, (k + 1) * hidden) for k in range(directions)]
    return [tuple(part[layer, :, block] for part in state) for block in columns]


def _join(states: Sequence[Sequence[State]]) -> State:
    """A state (B, H) for each layer and direction, as one state of the stack."""
    example, directions = states[0][0], len(states[0])
    sequences, hidden = example[0].shape
    shape = len(states), sequences, directions * hidden
    joined = tuple(array_module(part).empty(shape, part.dtype) for part in example)
    for layer, sources in enumerate(states):
        for views, source in zip(_split(joined, layer, directions), sources, strict=True):
            for view, part in zip(views, source, strict=True):
                view[...] = part
    return joined
