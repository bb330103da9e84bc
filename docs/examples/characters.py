"""A character language model: an LSTM learns to predict the next character of a text file.

Shapes: T steps in a chunk, B streams of text, N = T·B packed rows, V different characters.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

import minis2s
from minis2s import layers

Array = np.ndarray  # or a CuPy array
Weights = dict[str, Any]
STREAMS, CHUNK = 32, 50  # B and T
EMBEDDING, HIDDEN = 32, 128
SHORTEST = STREAMS * (CHUNK + 1)  # characters, which fill one chunk


def make_weights(characters: int, hidden: int, rng: np.random.Generator, **where: str) -> Weights:
    return {
        "embedding": layers.embedding_weights(characters, EMBEDDING, rng, **where),
        "lstm": layers.recurrent_weights(EMBEDDING, hidden, layers.LSTM, rng, **where),
        "output": layers.linear_weights(hidden, characters, rng, **where),
    }


def forward(ids: Array, state: Any, weights: Weights) -> tuple[Array, Any, Any]:
    """From ids (T, B), return the logits (N, V) of each next character, the state and the cache."""
    xp = layers.array_module(weights["embedding"])  # NumPy, or CuPy on a GPU
    rows, packing = layers.pack(xp.asarray(ids))
    x, embedding = layers.embedding_forward(rows, weights["embedding"])
    h, state, lstm = layers.recurrent_forward(x, packing, state, weights["lstm"], layers.LSTM)
    logits, output = layers.linear_forward(h, weights["output"])
    return logits, state, (embedding, lstm, output)


def backward(dlogits: Array, cache: Any, weights: Weights) -> Weights:
    """No gradient passes from one chunk to the one before it: this is truncated BPTT."""
    embedding, lstm, output = cache
    grads = layers.zeros_like(weights)
    dh = layers.linear_backward(dlogits, output, grads["output"])
    dx, _ = layers.recurrent_backward(dh, None, lstm, weights["lstm"], layers.LSTM, grads["lstm"])
    layers.embedding_backward(dx, embedding, grads["embedding"])
    return grads


def loss_and_grads(chunk: Array, state: Any, weights: Weights) -> tuple[float, Weights, Any]:
    """The mean loss on a chunk (T + 1, B), its gradient, and the state for the next chunk."""
    xp = layers.array_module(weights["embedding"])
    targets, _ = layers.pack(xp.asarray(chunk[1:]))
    logits, state, cache = forward(chunk[:-1], state, weights)
    losses, softmax = layers.cross_entropy_forward(logits, targets)
    dlosses = xp.ones_like(losses) / len(losses)
    dlogits = layers.cross_entropy_backward(dlosses, softmax)
    return float(losses.mean()), backward(dlogits, cache, weights), state


def check(rng: np.random.Generator, device: str) -> None:
    """Compare with finite differences, for a small model on a second chunk."""
    weights = make_weights(5, 3, rng, dtype="float64", device=device)
    first, second = rng.integers(5, size=(2, 4, 2))
    _, _, state = loss_and_grads(first, None, weights)
    _, grads, _ = loss_and_grads(second, state, weights)
    report = minis2s.check_gradients(lambda w: loss_and_grads(second, state, w)[0], weights, grads)
    report.assert_ok()
    print(report)


def cut_into_chunks(ids: Array) -> list[Array]:
    """Column b of each chunk goes on where column b of the chunk before it ends."""
    length = len(ids) // STREAMS
    streams = ids[: STREAMS * length].reshape(STREAMS, length).T
    return [streams[start : start + CHUNK + 1] for start in range(0, length - 1, CHUNK)]


def train(chunks: list[Array], weights: Weights, steps: int) -> None:
    optimizer = minis2s.Adam(weights, lr=0.01)
    losses = []
    for step in range(steps):
        position = step % len(chunks)
        if position == 0:
            state = None  # the text begins, from a state of zeros
        loss, grads, state = loss_and_grads(chunks[position], state, weights)
        optimizer.step(grads, scale=minis2s.clip_factor(minis2s.global_norm(grads), limit=1.0))
        losses.append(loss)
        if len(losses) == 250 or step + 1 == steps:
            print(f"step {step + 1:4}: mean loss {np.mean(losses):.3f}")
            losses.clear()


def write(start: int, length: int, weights: Weights, rng: np.random.Generator) -> list[int]:
    """Draw each character from the model's probabilities, and feed it back as the next input."""
    ids, state = [start], None
    for _ in range(length):
        logits, state, _ = forward(np.array([[ids[-1]]]), state, weights)
        p, _ = layers.softmax_forward(logits[0].astype("float64"))
        ids.append(rng.choice(len(p), p=p.tolist()))
    return ids


def read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"{path} cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        sys.exit(f"{path} is not UTF-8 text: save it as plain text with the encoding UTF-8")
    if len(text) < SHORTEST:
        sys.exit(f"{path} has {len(text):,} characters, and training needs at least {SHORTEST:,}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a character language model.")
    parser.add_argument("file", type=Path, help="any text in UTF-8")
    parser.add_argument("--steps", type=int, default=1500, help="the number of updates")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    text = read(options.file)
    alphabet = sorted(set(text))
    id_of = {character: k for k, character in enumerate(alphabet)}
    ids = np.array([id_of[character] for character in text])

    rng = np.random.default_rng(0)
    check(rng, options.device)
    weights = make_weights(len(alphabet), HIDDEN, rng, dtype="float32", device=options.device)
    train(cut_into_chunks(ids), weights, options.steps)

    sample = "".join(alphabet[k] for k in write(ids[0], 400, weights, rng))
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", sample))  # a terminal would obey those


if __name__ == "__main__":
    try:
        main()
    except minis2s.InputError as error:  # such as a missing GPU
        sys.exit(str(error))
