"""The layers that `vanishing` measures, and the norm of a gradient that has gone back through one.

The layer reads random inputs. The loss is a random projection of its last h. We measure the norm of
that loss's gradient with respect to each step's input, which means the same for every cell.

Shapes: T steps, B sequences, E input features, H hidden units, G gates.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, map_leaves, to_host
from minis2s.cells import initial_weights
from minis2s.layers import (
    GRU,
    Cell,
    LinearWeights,
    recurrent_backward,
    recurrent_forward,
    split_gates,
    zeros_like,
)
from minis2s.layers.recurrent import WeightsWithCell
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import SPECIALS

SEQUENCES = 16


class Setup(NamedTuple):
    """A layer and its input, on the host and in float64."""

    cell: Cell
    weights: WeightsWithCell
    x: Array  # (T·B, E)


def fresh_layer(cell: Cell, hidden: int, steps: int, rng: np.random.Generator) -> Setup:
    """The weights are uniform in ±1/√H, as PyTorch's are, and the inputs are standard normal."""
    width = len(cell.gates) * hidden
    W_ih, W_hh = rng.uniform(-1, 1, (2, width, hidden)) / hidden**0.5
    b_ih, b_hh = rng.uniform(-1, 1, (2, width)) / hidden**0.5
    rng.random(2 * width * (hidden + 1))  # not used, but it keeps a seed's curve as it was released
    x = rng.standard_normal((steps * SEQUENCES, hidden))
    own = initial_weights(cell, hidden, rng)
    return Setup(
        cell, WeightsWithCell(LinearWeights(W_ih, b_ih), LinearWeights(W_hh, b_hh), own), x
    )


def encoder_layer(model: Seq2Seq, steps: int, rng: np.random.Generator) -> Setup:
    """A copy of the encoder's first layer. It reads the embeddings of random tokens."""
    config, side = model.config, model.params.tree.encoder.side
    weights = map_leaves(lambda tensor: to_host(tensor).astype(np.float64), side.recurrent[0])
    words = range(len(SPECIALS), config.source_vocab_size) or range(len(SPECIALS))
    embedded = to_host(side.embedding)[rng.choice(words, steps * SEQUENCES)]
    return Setup(model.cell, weights, config.embedding_scale * embedded.astype(np.float64))


def forget_gate(cell: Cell) -> int | None:
    """The number of the gate that says how much of the old state is kept, if there is one."""
    name = "z" if cell is GRU else "f"
    return cell.gates.index(name) if name in cell.gates else None


def adjust(setup: Setup, forget_bias: float, weight_scale: float) -> None:
    setup.weights.hh.weight[...] *= weight_scale
    if forget_bias:
        gates = split_gates(setup.weights.ih.bias[None], len(setup.cell.gates))
        gates[forget_gate(setup.cell)] += forget_bias


def gradient_norms(setup: Setup, rng: np.random.Generator, xp: ModuleType) -> Array:
    """The norm of dx at each distance from the loss, divided by that at distance 0."""
    cell, weights, x = setup.cell, map_leaves(xp.asarray, setup.weights), xp.asarray(setup.x)
    steps, hidden = len(x) // SEQUENCES, weights.hh.weight.shape[1]
    y, _, cache = recurrent_forward(x, [SEQUENCES] * steps, None, weights, cell)

    dy = xp.zeros_like(y)
    dy[-SEQUENCES:] = xp.asarray(rng.standard_normal((SEQUENCES, hidden)))
    dx, _ = recurrent_backward(dy, None, cache, weights, cell, zeros_like(weights))

    # hypot gives the norm without squaring, which would underflow or overflow far sooner.
    by_step = np.hypot.reduce(abs(to_host(dx)).reshape(steps, -1), axis=1)
    relative: Array = by_step[::-1] / by_step[-1]
    return relative
