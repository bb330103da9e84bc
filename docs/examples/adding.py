"""The adding problem (Hochreiter and Schmidhuber, 1997): the LSTM beside the plain RNN.

Each step has two inputs: a number from 0 to 1, and a mark. Two steps are marked, one in each half
of the sequence. After the last step, the network must give the sum of the two marked numbers.

    number  0.3  0.8  0.1  0.5  0.4  0.9
    mark      0    1    0    0    1    0      answer 0.8 + 0.4 = 1.2

Always answering 1 gives a mean squared error of 1/6. Remembering only the second number gives 1/12.

Shapes: T steps, B sequences.
"""

import argparse
from typing import Any

import numpy as np

import minis2s
from minis2s import layers
from minis2s.layers import Cell

Array = np.ndarray
Weights = dict[str, Any]
CELLS = {"LSTM": layers.LSTM, "RNN": layers.RNN}
LENGTH, BATCH, HIDDEN = 50, 32, 32
TEST_SEQUENCES = 1000


def make_batch(length: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the inputs (T, B, 2) and the answers (B, 1)."""
    numbers = rng.random((length, size))
    first = rng.integers(0, length // 2, size)
    second = rng.integers(length // 2, length, size)
    marks = np.zeros((length, size))
    marks[first, np.arange(size)] = 1
    marks[second, np.arange(size)] = 1
    answers = (numbers * marks).sum(axis=0)
    return np.stack([numbers, marks], axis=2), answers[:, None]


def make_weights(hidden: int, cell: Cell, rng: np.random.Generator) -> Weights:
    return {
        "loop": layers.recurrent_weights(2, hidden, cell, rng),
        "output": layers.linear_weights(hidden, 1, rng),
    }


def forward(inputs: Array, answers: Array, weights: Weights, cell: Cell) -> tuple[float, Any]:
    """Return the mean squared error, and the cache."""
    x, packing = layers.pack(inputs)
    _, final, loop = layers.recurrent_forward(x, packing, None, weights["loop"], cell)
    sums, output = layers.linear_forward(final[0], weights["output"])  # final is (h, c), or (h,)
    errors = sums - answers
    loss = (errors**2).mean()
    return loss, (loop, output, errors)


def backward(cache: Any, weights: Weights, cell: Cell) -> Weights:
    """The loss reads only the last h, so every gradient has to come back from there."""
    loop, output, errors = cache
    grads = layers.zeros_like(weights)
    derrors = 2 * errors / len(errors)
    dh = layers.linear_backward(derrors, output, grads["output"])
    dfinal = [dh if name == "h" else None for name in cell.states]
    layers.recurrent_backward(None, dfinal, loop, weights["loop"], cell, grads["loop"])
    return grads


def check(cell: Cell, rng: np.random.Generator) -> None:
    """Compare with finite differences, for a small model on short sequences."""
    weights = make_weights(2, cell, rng)
    batch = make_batch(6, 3, rng)
    _, cache = forward(*batch, weights, cell)
    grads = backward(cache, weights, cell)
    minis2s.check_gradients(lambda w: forward(*batch, w, cell)[0], weights, grads).assert_ok()


def train(cell: Cell, steps: int, rng: np.random.Generator) -> float:
    """Train on a new batch at every step. Return the error on sequences that are new too."""
    weights = make_weights(HIDDEN, cell, rng)
    optimizer = minis2s.Adam(weights, lr=0.01)
    for step in range(steps):
        loss, cache = forward(*make_batch(LENGTH, BATCH, rng), weights, cell)
        grads = backward(cache, weights, cell)
        optimizer.step(grads, scale=minis2s.clip_factor(minis2s.global_norm(grads), limit=1.0))
        if step % 500 == 0:
            print(f"  step {step:4}: loss {loss:.4f}")
    loss, _ = forward(*make_batch(LENGTH, TEST_SEQUENCES, rng), weights, cell)
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description="Train an LSTM and an RNN on the adding problem.")
    parser.add_argument("--steps", type=int, default=2000, help="the number of updates")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, cell in CELLS.items():
        rng = np.random.default_rng(options.seed)
        check(cell, rng)
        print(f"{name}: the gradients are ok")
        error = train(cell, options.steps, rng)
        print(f"{name}: mean squared error {error:.4f} on {TEST_SEQUENCES:,} new sequences")


if __name__ == "__main__":
    main()
