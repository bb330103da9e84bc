"""Recurrent layers on top of each other, with dropout on the input of each.

Shapes: N packed rows, B sequences, L layers, H hidden units. Each array of a state is (L, B, H).
"""

from collections.abc import Sequence
from typing import TypeAlias

from minis2s.backend import Array, array_module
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
) -> tuple[Array, State, list[list[Step]]]:
    """Return the top layer's h (N, H), the final state, and each layer's steps."""
    finals, steps = [], []
    for layer, layer_weights in enumerate(weights):
        x, _ = dropout_forward(x, masks[layer])
        x, final, layer_steps = recurrent_forward(
            x, sizes, _of_layer(initial, layer), layer_weights, cell
        )
        finals.append(final)
        steps.append(layer_steps)
    return x, _stacked(finals), steps


def stack_backward(
    dy: Array,
    dfinal: State,
    steps: Sequence[Sequence[Step]],
    masks: Masks,
    weights: Sequence[RecurrentWeights],
    cell: Cell,
    grads: Sequence[RecurrentWeights],
) -> tuple[Array, State]:
    """Return (dx, dinitial). A layer's dx is the dy of the layer beneath it."""
    dinitials = []
    for layer in reversed(range(len(weights))):
        dy, dinitial = recurrent_backward(
            dy, _of_layer(dfinal, layer), steps[layer], weights[layer], cell, grads[layer]
        )
        dy = dropout_backward(dy, DropoutCache(masks[layer]))
        dinitials.append(dinitial)
    return dy, _stacked(dinitials[::-1])


def _of_layer(state: State, layer: int) -> State:
    return tuple(part[layer] for part in state)


def _stacked(states: Sequence[State]) -> State:
    xp = array_module(states[0][0])
    return tuple(xp.stack(parts) for parts in zip(*states, strict=True))
