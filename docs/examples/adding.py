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


def train(weights: Weights, cell: Cell, steps: int, rng: np.random.Generator) -> float:
    """Train on a new batch at every step. Return the error on sequences that are new too."""
    optimizer = minis2s.Adam(weights, lr=0.01)
    for step in range(steps):
        loss, cache = forward(*make_batch(LENGTH, BATCH, rng), weights, cell)
        grads = backward(cache, weights, cell)
        optimizer.step(grads, scale=minis2s.clip_factor(minis2s.global_norm(grads), limit=1.0))
        if step % 500 == 0:
            print(f"  step {step:4}: loss {loss:.4f}")
    loss, _ = forward(*make_batch(LENGTH, TEST_SEQUENCES, rng), weights, cell)
    return loss


def reach(weights: Weights, cell: Cell) -> Array:
    """The norm of the state's gradient at each step, as a share of that at the last step, (T,)."""
    batch = make_batch(LENGTH, BATCH, np.random.default_rng(0))
    with minis2s.record() as tape:
        _, cache = forward(*batch, weights, cell)
        backward(cache, weights, cell)
    carried = np.concatenate(list(tape.loops[0].carried.values()), axis=2)  # dh_next and dc_next
    norms = np.linalg.norm(carried, axis=(1, 2))
    return norms / norms[-1]


def draw(curves: dict[str, tuple[Array, Array]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for (name, (before, after)), colour in zip(curves.items(), ("#0072b2", "#d55e00"), strict=True):
        axes.semilogy(before, ":", color=colour, label=f"{name}, untrained")
        axes.semilogy(after, color=colour, label=f"{name}, trained")
    axes.axvspan(0, LENGTH // 2 - 1, color="grey", alpha=0.12, label="the first mark is in here")
    axes.set(xlabel="step", ylabel="norm, relative to the last step", xlim=(0, LENGTH - 1))
    axes.set_title("The gradient that comes back to the state, from the loss after the last step")
    axes.legend(loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train an LSTM and an RNN on the adding problem.")
    parser.add_argument("--steps", type=int, default=2000, help="the number of updates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", metavar="FILE.png", help="draw how far the gradient gets")
    options = parser.parse_args()
    curves = {}
    for name, cell in CELLS.items():
        rng = np.random.default_rng(options.seed)
        check(cell, rng)
        print(f"{name}: the gradients are ok")
        weights = make_weights(HIDDEN, cell, rng)
        before = reach(weights, cell)
        error = train(weights, cell, options.steps, rng)
        after = reach(weights, cell)
        print(f"{name}: mean squared error {error:.4f} on {TEST_SEQUENCES:,} new sequences")
        print(f"{name}: {after[0]:.0e} of the gradient reaches step 0; it was {before[0]:.0e}")
        curves[name] = before, after
    if options.plot:
        draw(curves, options.plot)


if __name__ == "__main__":
    main()
