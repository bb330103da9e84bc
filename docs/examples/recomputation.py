"""Recomputation, or gradient checkpointing: the same gradient in a fraction of the memory.

BPTT keeps a cache for each of T steps. Here the forward pass keeps only the state at the start of
each chunk of K steps. The backward pass runs a chunk forward again, just before it needs the cache.
So memory holds T / K states and K steps: with the best K, it grows as √T instead of T. The price is
a second forward pass. Nothing is truncated: the state's gradient goes back from chunk to chunk.

The model is an LSTM with a linear output and a squared error at every step.

Shapes: T steps, K steps in a chunk, B sequences, E features of an input or a target.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import minis2s
from minis2s import layers
from minis2s.layers import LSTM

Array = np.ndarray
Weights = dict[str, Any]
BATCH, FEATURES, HIDDEN = 16, 8, 64


def make_weights(E: int, H: int, rng: np.random.Generator) -> Weights:
    return {
        "lstm": layers.recurrent_weights(E, H, LSTM, rng),
        "output": layers.linear_weights(H, E, rng),
    }


def forward(chunk: Array, state: Any, weights: Weights) -> tuple[float, Any, Any]:
    """Return the loss, last state and cache of a chunk (K, B, 2E) of inputs beside targets."""
    rows, packing = layers.pack(chunk)
    x, targets = np.hsplit(rows, 2)
    h, state, lstm = layers.recurrent_forward(x, packing, state, weights["lstm"], LSTM)
    y, output = layers.linear_forward(h, weights["output"])
    errors = y - targets
    return 0.5 * (errors**2).sum(), state, (lstm, output, errors)


def backward(dstate: Any, cache: Any, weights: Weights, grads: Weights) -> Any:
    """Add the chunk's share to `grads`. Return the gradient of the state that it started from."""
    lstm, output, errors = cache
    dh = layers.linear_backward(errors, output, grads["output"], add=True)
    _, dstate = layers.recurrent_backward(
        dh, dstate, lstm, weights["lstm"], LSTM, grads["lstm"], add=True
    )
    return dstate


def bptt(sequences: Array, weights: Weights) -> Weights:
    """The usual way: all T steps are one chunk, and its cache is kept."""
    _, _, cache = forward(sequences, None, weights)
    grads = layers.zeros_like(weights)
    backward(None, cache, weights, grads)
    return grads


def recomputed(sequences: Array, weights: Weights, K: int) -> Weights:
    checkpoints, state = [], None
    for start in range(0, len(sequences), K):
        chunk = sequences[start : start + K]  # a view, which takes no memory
        checkpoints.append((chunk, state))
        _, state, cache = forward(chunk, state, weights)
        del cache

    grads, dstate = layers.zeros_like(weights), None
    for chunk, state in reversed(checkpoints):
        _, _, cache = forward(chunk, state, weights)
        dstate = backward(dstate, cache, weights, grads)
        del cache  # or it would live on while the next one is made
    return grads


def measure(method: Callable[..., Weights], *arguments: Any) -> tuple[Array, int]:
    """Return the gradient as one vector, and the peak of the method's memory in bytes."""
    tracemalloc.start()
    grads = method(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    arrays = [*grads["lstm"].ih, *grads["lstm"].hh, *grads["output"]]
    return np.concatenate(arrays, axis=None), peak


def check(rng: np.random.Generator) -> None:
    """Compare with finite differences, for a small model on chunks of 3, 3 and 1 steps."""
    weights = make_weights(2, 3, rng)
    sequences = rng.standard_normal((7, 2, 4))
    grads = recomputed(sequences, weights, K=3)
    minis2s.check_gradients(lambda w: forward(sequences, None, w)[0], weights, grads).assert_ok()
    print("the gradients are ok")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the memory that recomputation saves.")
    parser.add_argument("--length", type=int, default=1024, help="the number of steps, T")
    options = parser.parse_args()
    if options.length < 1:
        parser.error("--length must be at least 1")
    rng = np.random.default_rng(0)
    check(rng)

    weights = make_weights(FEATURES, HIDDEN, rng)
    sequences = rng.standard_normal((options.length, BATCH, 2 * FEATURES))
    expected, whole = measure(bptt, sequences, weights)
    print(f"BPTT over {options.length} steps takes {whole / 1e6:.1f} MB")
    print("chunk  memory (MB)  of BPTT's  difference")
    for K in (256, 64, 16, 4, 1):
        gradient, peak = measure(recomputed, sequences, weights, K)
        difference = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
        assert difference < 1e-12
        print(f"{K:5}  {peak / 1e6:11.1f}  {peak / whole:9.1%}  {difference:10.0e}")


if __name__ == "__main__":
    main()
