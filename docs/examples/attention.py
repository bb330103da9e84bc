"""The model of the third notebook of Ben Trevett's pytorch-seq2seq, learning to reverse digits.

A bidirectional GRU reads the source. Each step of the decoder attends to it with the h of the step
before, and the result is an input of the GRU (Bahdanau et al., 2015). So the decoder needs its own
time loop, which adds up the steps' gradients. As in the notebook, only the loss ignores padding.

Shapes: S source positions, T target positions, B sequences, E embedding features, H hidden units.
`w` is the weights, and `dw` their gradients. Every batch is new, so there is no dropout.
"""

import argparse
from typing import Any

import numpy as np

import minis2s
from minis2s import layers
from minis2s.layers import GRU, recurrent_backward, recurrent_forward

Array = np.ndarray
Weights = dict[str, Any]
SOS, EOS, PAD, TOKENS = 10, 11, 12, 13  # the tokens 0 to 9 are the digits
LONGEST, BATCH, EMBEDDING, HIDDEN = 12, 32, 16, 32


def make_weights(E: int, H: int, rng: np.random.Generator) -> Weights:
    return {
        "source": layers.embedding_weights(TOKENS, E, rng),
        "onward": layers.recurrent_weights(E, H, GRU, rng),
        "reverse": layers.recurrent_weights(E, H, GRU, rng),
        "bridge": layers.linear_weights(2 * H, H, rng),
        # The notebook has one linear layer on [h, value]. These are its two blocks of columns.
        "query": layers.linear_weights(H, H, rng).weight,
        "key": layers.linear_weights(2 * H, H, rng),
        "v": layers.linear_weights(H, 1, rng).weight,
        "target": layers.embedding_weights(TOKENS, E, rng),
        "gru": layers.recurrent_weights(E + 2 * H, H, GRU, rng),
        "output": layers.linear_weights(H + 2 * H + E, TOKENS, rng),
    }


def encoder_forward(source: Array, w: Weights) -> tuple[Array, Array, Array, Any]:
    """Return the decoder's first h (B, H), the keys (B, S, H), values (B, S, 2H) and cache."""
    ids, packing = layers.pack(source)
    flip = packing.reversal  # x[flip] has each sequence backwards
    x, embedding = layers.embedding_forward(ids, w["source"])
    y1, (h1,), onward = recurrent_forward(x, packing, None, w["onward"], GRU)
    y2, (h2,), reverse = recurrent_forward(x[flip], packing, None, w["reverse"], GRU)
    values = np.hstack([y1, y2[flip]])
    keys, key = layers.linear_forward(values, w["key"])
    z, bridge = layers.linear_forward(np.hstack([h1, h2]), w["bridge"])
    h = np.tanh(z)
    keys = layers.unpack(keys, packing).swapaxes(0, 1)
    values = layers.unpack(values, packing).swapaxes(0, 1)
    return h, keys, values, (flip, embedding, onward, reverse, key, bridge, h)


def encoder_backward(
    dh: Array, dkeys: Array, dvalues: Array, cache: Any, w: Weights, dw: Weights
) -> None:
    flip, embedding, onward, reverse, key, bridge, h = cache
    dvalues, _ = layers.pack(dvalues.swapaxes(0, 1))
    dkeys, _ = layers.pack(dkeys.swapaxes(0, 1))
    dz = dh * (1 - h**2)
    dh1, dh2 = np.hsplit(layers.linear_backward(dz, bridge, dw["bridge"]), 2)
    dvalues += layers.linear_backward(dkeys, key, dw["key"])
    dy1, dy2 = np.hsplit(dvalues, 2)
    dx2, _ = recurrent_backward(dy2[flip], (dh2,), reverse, w["reverse"], GRU, dw["reverse"])
    dx1, _ = recurrent_backward(dy1, (dh1,), onward, w["onward"], GRU, dw["onward"])
    layers.embedding_backward(dx1 + dx2[flip], embedding, dw["source"])


def step_forward(
    ids: Array, h_prev: Array, keys: Array, values: Array, w: Weights
) -> tuple[Array, Array, Any]:
    """One step of the decoder. Return the logits of the next token, h (B, H) and the cache."""
    x, embedding = layers.embedding_forward(ids, w["target"])
    query = h_prev @ w["query"].T
    scores, additive = layers.additive_forward(query[:, None], keys, w["v"])
    everywhere = np.ones(keys.shape[:2], bool)
    context, attention = layers.attention_forward(scores, values, everywhere)
    inputs = np.hstack([x, context[:, 0]])
    h, _, gru = recurrent_forward(inputs, [len(ids)], (h_prev,), w["gru"], GRU)
    logits, output = layers.linear_forward(np.hstack([h, inputs]), w["output"])
    return logits, h, (embedding, h_prev, additive, attention, gru, output)


def step_backward(
    dlogits: Array, dh_next: Array, cache: Any, w: Weights, dw: Weights
) -> tuple[Array, Array, Array]:
    """Return (dh_prev, dkeys, dvalues), and add this step's share to dw."""
    embedding, h_prev, additive, attention, gru, output = cache
    E, H = w["target"].shape[1], h_prev.shape[1]
    dh, dinputs = np.hsplit(layers.linear_backward(dlogits, output, dw["output"], add=True), [H])
    dfinal = (dh_next,)  # h went to the output, and to the next step as the final state
    dgru, (dh_prev,) = recurrent_backward(dh, dfinal, gru, w["gru"], GRU, dw["gru"], add=True)
    dx, dcontext = np.hsplit(dinputs + dgru, [E])  # the inputs went to the output and to the GRU
    dscores, dvalues = layers.attention_backward(dcontext[:, None], attention)
    dquery, dkeys, dv = layers.additive_backward(dscores, additive)
    dw["v"] += dv
    dw["query"] += dquery[:, 0].T @ h_prev
    dh_prev += dquery[:, 0] @ w["query"]  # h_prev went to the GRU and to the attention
    layers.embedding_backward(dx, embedding, dw["target"], add=True)
    return dh_prev, dkeys, dvalues


def forward(source: Array, target: Array, forced: Array, w: Weights) -> tuple[float, Array, Any]:
    """Return the mean loss, the predicted tokens (T − 1, B) and the cache.

    After step t, the decoder is fed the true token if forced[t], and otherwise its own prediction.
    """
    h, keys, values, encoder = encoder_forward(source, w)
    counted = target[1:] != PAD
    shares = counted / counted.sum()  # of each token's loss in the mean
    ids, loss, predicted, steps = target[0], 0.0, [], []
    for t, true in enumerate(target[1:]):
        logits, h, step = step_forward(ids, h, keys, values, w)
        predicted.append(logits.argmax(axis=1))
        losses, softmax = layers.cross_entropy_forward(logits, true)
        loss += shares[t] @ losses
        steps.append((shares[t], step, softmax))
        ids = true if forced[t] else predicted[t]
    return loss, np.array(predicted), (encoder, steps, (h, keys, values))


def backward(cache: Any, w: Weights) -> Weights:
    encoder, steps, memory = cache
    dw = layers.zeros_like(w)
    dh, dkeys, dvalues = layers.zeros_like(memory)
    for dlosses, step, softmax in reversed(steps):
        dlogits = layers.cross_entropy_backward(dlosses, softmax)
        dh, dkeys_step, dvalues_step = step_backward(dlogits, dh, step, w, dw)
        dkeys += dkeys_step  # every step read the same keys and values
        dvalues += dvalues_step
    encoder_backward(dh, dkeys, dvalues, encoder, w, dw)
    return dw


def make_batch(longest: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the source (S, B) and the target (T, B), which has the same digits in reverse."""
    source, target = np.full((2, longest + 2, size), PAD)
    for b, length in enumerate(rng.integers(1, longest + 1, size)):
        digits = rng.integers(10, size=length)
        source[: length + 2, b] = [SOS, *digits, EOS]
        target[: length + 2, b] = [SOS, *digits[::-1], EOS]
    return source, target


def check(rng: np.random.Generator) -> None:
    """Compare with finite differences, for a small model with both kinds of feeding."""
    w = make_weights(2, 3, rng)
    batch = (*make_batch(2, 3, rng), np.array([True, False, True]))
    dw = backward(forward(*batch, w)[2], w)
    minis2s.check_gradients(lambda w: forward(*batch, w)[0], w, dw, max_entries=8).assert_ok()
    print("the gradients are ok")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a GRU with attention to reverse digits.")
    parser.add_argument("--steps", type=int, default=1000, help="the number of updates")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    check(rng)

    w = make_weights(EMBEDDING, HIDDEN, rng)
    optimizer = minis2s.Adam(w)
    for step in range(options.steps):
        source, target = make_batch(LONGEST, BATCH, rng)
        loss, _, cache = forward(source, target, rng.random(len(target)) < 0.5, w)
        dw = backward(cache, w)
        optimizer.lr = 0.01 * (1 - step / options.steps)  # it falls to zero
        optimizer.step(dw, scale=minis2s.clip_factor(minis2s.global_norm(dw), limit=1.0))
        if step % 200 == 0:
            print(f"step {step:3}: loss {loss:.4f}")

    source, target = make_batch(LONGEST, 1000, rng)
    _, predicted, _ = forward(source, target, np.zeros(len(target), bool), w)
    right = (predicted == target[1:]) | (target[1:] == PAD)
    print(f"{right.all(axis=0).sum()} of 1000 random sequences are reversed without a mistake")


if __name__ == "__main__":
    main()
