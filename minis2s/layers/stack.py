"""Recurrent layers on top of each other, with dropout on the input of each.

Shapes: N packed rows, B sequences, L layers, H hidden units, D directions (2 if there is a
`reversal`, otherwise 1). Each array of a state is (L, B, D·H). Weights and steps are listed as
PyTorch lists them: layer by layer, and within a layer the reverse direction second.
"""

from collections.abc import Sequence
from typing import TypeAlias

from minis2s.backend import Array, array_module
from minis2s.layers.bidirectional import bidirectional_backward, bidirectional_forward
from minis2s.layers.bptt import RecurrentWeights, Step, recurrent_backward, recurrent_forward
from minis2s.layers.cell import Cell, State
from minis2s.layers.dropout import DropoutCache, dropout_backward, dropout_forward

Masks: TypeAlias = Sequence[Array | None]  # a layer's dropout mask, for each layer


def stack_forward(
    x: Array,
    sizes: Sequence[int],
    initial: State,
    masks: Masks,
    weights: Sequence[RecurrentWeights],
    cell: Cell,
    reversal: Array | None = None,
) -> tuple[Array, State, list[list[Step]]]:
    """Return the top layer's h (N, D·H), the final state, and each layer's steps."""
    finals, steps = [], []
    for layer, mask in enumerate(masks):
        x, _ = dropout_forward(x, mask)
        state = _of_layer(initial, layer)
        if reversal is None:
            x, final, layer_steps = recurrent_forward(x, sizes, state, weights[layer], cell)
            steps.append(layer_steps)
        else:
            both = weights[2 * layer : 2 * layer + 2]
            x, final, both_steps = bidirectional_forward(x, sizes, reversal, state, both, cell)
            steps.extend(both_steps)
        finals.append(final)
    return x, _stacked(finals), steps


def stack_backward(
    dy: Array,
    dfinal: State,
    steps: Sequence[Sequence[Step]],
    masks: Masks,
    weights: Sequence[RecurrentWeights],
    cell: Cell,
    grads: Sequence[RecurrentWeights],
    reversal: Array | None = None,
) -> tuple[Array, State]:
    """Return (dx, dinitial). A layer's dx is the dy of the layer beneath it."""
    dinitials = []
    for layer in reversed(range(len(masks))):
        dstate = _of_layer(dfinal, layer)
        if reversal is None:
            dy, dinitial = recurrent_backward(
                dy, dstate, steps[layer], weights[layer], cell, grads[layer]
            )
        else:
            both = slice(2 * layer, 2 * layer + 2)
            dy, dinitial = bidirectional_backward(
                dy, dstate, steps[both], reversal, weights[both], cell, grads[both]
            )
        dy = dropout_backward(dy, DropoutCache(masks[layer]))
        dinitials.append(dinitial)
    return dy, _stacked(dinitials[::-1])


def _of_layer(state: State, layer: int) -> State:
    return tuple(part[layer] for part in state)


def _stacked(states: Sequence[State]) -> State:
    xp = array_module(states[0][0])
    return tuple(xp.stack(parts) for parts in zip(*states, strict=True))
