"""Two recurrent layers side by side, of which the second reads each sequence from its end.

Reversing every sequence only permutes the packed rows, so the time loop knows of no direction.
The permutation is its own inverse.

Shapes: N packed rows, H hidden units. The output is 2H wide. Each list has two entries: one for the
onward direction, and then one for the reverse direction.
"""

from collections.abc import Sequence

from minis2s.backend import Array, array_module
from minis2s.layers.bptt import LayerCache, LayerWeights, bptt_backward, bptt_forward
from minis2s.layers.cell import State
from minis2s.layers.packing import Span


def bidirectional_forward(x: Array, span: Span, caches: Sequence[LayerCache]) -> Array:
    """Return both directions' h at each token. The span must hold all the steps."""
    onward, reverse = caches
    reversal = reverse.packing.reversal
    y_onward = bptt_forward(x, span, onward)
    y_reverse = bptt_forward(x[reversal], span, reverse)
    y: Array = array_module(x).concatenate([y_onward, y_reverse[reversal]], axis=1)
    return y


def bidirectional_backward(
    dy: Array,
    dfinals: Sequence[State],
    caches: Sequence[LayerCache],
    grads: Sequence[LayerWeights],
    truncate: int = 0,
) -> tuple[Array, list[State]]:
    """Return dx, and each direction's dinitial."""
    onward, reverse = caches
    reversal, hidden = reverse.packing.reversal, dy.shape[1] // 2
    dy_onward, dy_reverse = dy[:, :hidden], dy[:, hidden:][reversal]
    dx_reverse, dstart_reverse = bptt_backward(dy_reverse, dfinals[1], reverse, grads[1], truncate)
    dx_onward, dstart_onward = bptt_backward(dy_onward, dfinals[0], onward, grads[0], truncate)
    dx = dx_onward + dx_reverse[reversal]  # both directions read x, so their two gradients add
    return dx, [dstart_onward, dstart_reverse]
