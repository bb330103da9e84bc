"""Two recurrent layers side by side, of which the second reads each sequence from its end.

Reversing every sequence only permutes the packed rows, so the time loop knows of no direction.
The permutation is its own inverse.

Shapes: N packed rows, B sequences, H hidden units. The output and the final state are 2H wide.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from minis2s.backend import Array, concatenate
from minis2s.layers.cell import Cell, OptionalState, State
from minis2s.layers.door import recurrent_backward, recurrent_forward
from minis2s.layers.packing import Packing


class Directions(NamedTuple):
    """The weights of the two layers, or their gradients, or their caches."""

    onward: Any
    reverse: Any


def bidirectional_forward(
    x: Array,
    packing: Packing,
    initial: OptionalState,
    weights: Directions,
    cell: Cell,
    reuse: bool = False,
) -> tuple[Array, State, Directions]:
    """Return both directions' h at each token, and their final states. Both start at `initial`."""
    reversal, loop = packing.reversal, partial(recurrent_forward, cell=cell, reuse=reuse)
    y_onward, final_onward, onward = loop(x, packing, initial, weights.onward)
    y_reverse, final_reverse, reverse = loop(x[reversal], packing, initial, weights.reverse)
    y = concatenate([y_onward, y_reverse[reversal]], axis=1)
    pairs = zip(final_onward, final_reverse, strict=True)
    return y, tuple(concatenate(pair, axis=1) for pair in pairs), Directions(onward, reverse)


def bidirectional_backward(
    dy: Array,
    dfinal: State,
    cache: Directions,
    weights: Directions,
    cell: Cell,
    grads: Directions,
    truncate: int = 0,
) -> tuple[Array, State]:
    """Return (dx, dinitial). Both directions read x and the initial state, so two gradients add."""
    reversal, H = cache.reverse.packing.reversal, dy.shape[1] // 2
    dy_onward, dfinal_onward = dy[:, :H], [part[:, :H] for part in dfinal]
    dy_reverse, dfinal_reverse = dy[:, H:][reversal], [part[:, H:] for part in dfinal]
    dx_reverse, dinitial_reverse = recurrent_backward(
        dy_reverse, dfinal_reverse, cache.reverse, weights.reverse, cell, grads.reverse, truncate
    )
    dx_onward, dinitial_onward = recurrent_backward(
        dy_onward, dfinal_onward, cache.onward, weights.onward, cell, grads.onward, truncate
    )
    pairs = zip(dinitial_onward, dinitial_reverse, strict=True)
    return dx_onward + dx_reverse[reversal], tuple(onward + reverse for onward, reverse in pairs)


def loops(layers: Sequence[Any]) -> list[Any]:
    """One entry for each time loop, from one for each layer."""
    return [
        one for layer in layers for one in (layer if isinstance(layer, Directions) else [layer])
    ]
