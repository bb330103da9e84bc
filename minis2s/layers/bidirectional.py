"""Two recurrent layers side by side, of which the second reads each sequence from its end.

Reversing every sequence only permutes the packed rows, so the time loop knows of no direction.
The permutation is its own inverse.

Shapes: N packed rows, B sequences, H hidden units. Outputs and states are 2H wide.
"""

from collections.abc import Sequence
from typing import TypeVar

from minis2s.backend import Array, array_module
from minis2s.layers.bptt import RecurrentWeights, Step, recurrent_backward, recurrent_forward
from minis2s.layers.cell import Cell, State

T = TypeVar("T")
Both = Sequence[T]  # for the onward direction, and then for the reverse one


def bidirectional_forward(
    x: Array,
    sizes: Sequence[int],
    reversal: Array,
    initial: State,
    weights: Both[RecurrentWeights],
    cell: Cell,
) -> tuple[Array, State, Both[list[Step]]]:
    """Return both directions' h at each token (N, 2H), their final states and their steps."""
    initial_a, initial_b = zip(*map(_halves, initial), strict=True)
    y_a, final_a, steps_a = recurrent_forward(x, sizes, initial_a, weights[0], cell)
    y_b, final_b, steps_b = recurrent_forward(x[reversal], sizes, initial_b, weights[1], cell)
    return _joined(y_a, y_b[reversal]), tuple(map(_joined, final_a, final_b)), (steps_a, steps_b)


def bidirectional_backward(
    dy: Array,
    dfinal: State,
    steps: Both[Sequence[Step]],
    reversal: Array,
    weights: Both[RecurrentWeights],
    cell: Cell,
    grads: Both[RecurrentWeights],
) -> tuple[Array, State]:
    """Return (dx, dinitial). Both directions read x, so their two gradients add."""
    dy_a, dy_b = _halves(dy)
    dfinal_a, dfinal_b = zip(*map(_halves, dfinal), strict=True)
    dx_b, dinitial_b = recurrent_backward(
        dy_b[reversal], dfinal_b, steps[1], weights[1], cell, grads[1]
    )
    dx_a, dinitial_a = recurrent_backward(dy_a, dfinal_a, steps[0], weights[0], cell, grads[0])
    return dx_a + dx_b[reversal], tuple(map(_joined, dinitial_a, dinitial_b))


def _halves(both: Array) -> tuple[Array, Array]:
    hidden = both.shape[1] // 2
    return both[:, :hidden], both[:, hidden:]


def _joined(a: Array, b: Array) -> Array:
    both: Array = array_module(a).concatenate([a, b], axis=1)
    return both
