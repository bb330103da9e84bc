"""How much of a gradient is left after it has gone back through some steps, for each fresh cell.

One layer reads random inputs. The loss is a random projection of its last h, and we measure the
length of that loss's gradient by each step's input, which means the same for every cell.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.layers.cell import split_gates
from minis2s.layers.linear import LinearWeights
from minis2s.layers.recurrent import RecurrentWeights, recurrent_backward, recurrent_forward
from minis2s.model.cells import BUILT_IN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SEQUENCES = 16
KEEPING_GATES = {"gru": "z", "lstm": "f"}  # the gate that says how much of the old state is kept
COLOURS = {"rnn": "#009e73", "gru": "#d55e00", "lstm": "#0072b2"}
DASHES = ("-", "--", ":", "-.")


class Curve(NamedTuple):
    cell: str
    forget_bias: float
    norms: Array  # (seeds, distances), relative to that at distance 0

    @property
    def label(self) -> str:
        return self.cell.upper() + (f", bias {self.forget_bias:+g}" if self.forget_bias else "")


def experiment(
    distance: int, hidden: int, seeds: int, forget_biases: Sequence[float], xp: ModuleType
) -> list[Curve]:
    raised = dict.fromkeys([0.0, *forget_biases])
    kinds = [("rnn", 0.0), *((cell, bias) for cell in KEEPING_GATES for bias in raised)]
    return [
        Curve(*kind, np.stack([fade(*kind, distance, hidden, seed, xp) for seed in range(seeds)]))
        for kind in kinds
    ]


def fade(
    name: str, forget_bias: float, distance: int, hidden: int, seed: int, xp: ModuleType
) -> Array:
    """The weights are uniform in ±1/√H, as PyTorch's are, and the inputs standard normal."""
    cell, rng = BUILT_IN[name], np.random.default_rng(seed)
    width = len(cell.gates) * hidden

    def layer() -> RecurrentWeights:
        weight, bias = (
            rng.uniform(-1, 1, s) / hidden**0.5 for s in ((2, width, hidden), (2, width))
        )
        return RecurrentWeights(*map(LinearWeights, xp.asarray(weight), xp.asarray(bias)))

    weights, grads = layer(), layer()
    if forget_bias:
        gates = split_gates(weights.ih.bias[None], len(cell.gates))
        gates[cell.gates.index(KEEPING_GATES[name])] += forget_bias

    x = xp.asarray(rng.standard_normal(((distance + 1) * SEQUENCES, hidden)))
    zeros = tuple(xp.zeros((SEQUENCES, hidden)) for _ in cell.states)
    y, _, steps = recurrent_forward(x, [SEQUENCES] * (distance + 1), zeros, weights, cell)
    dfinal = (xp.asarray(rng.standard_normal((SEQUENCES, hidden))), *zeros[1:])
    dx, _ = recurrent_backward(xp.zeros_like(y), dfinal, steps, weights, cell, grads)

    norms: Array = np.hypot.reduce(to_host(dx).reshape(distance + 1, -1), axis=1)[::-1]
    return norms / float(norms[0])


def draw_fading(figure: "Figure", curves: Sequence[Curve]) -> None:
    figure.set_size_inches(8, 4.6)
    axes = figure.subplots()
    biases = list(dict.fromkeys(curve.forget_bias for curve in curves))
    for curve in curves:
        colour, distances = COLOURS[curve.cell], np.arange(curve.norms.shape[1])
        dashes = DASHES[biases.index(curve.forget_bias) % len(DASHES)]
        axes.semilogy(np.median(curve.norms, axis=0), dashes, color=colour, label=curve.label)
        low, high = curve.norms.min(axis=0), curve.norms.max(axis=0)
        axes.fill_between(distances, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(
        title=f"Untrained cells: the median and the range of {len(curves[0].norms)} seeds",
        xlabel="steps back from the loss",
        ylabel="length of the input's gradient, relative to 0 steps back",
    )
    axes.margins(x=0)
    axes.grid(alpha=0.3)
    axes.legend(title="with the bias added to f or z", loc="lower left")
