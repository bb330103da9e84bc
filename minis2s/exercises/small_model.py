"""An encoder-decoder with attention that learns to reverse words with the student's gradients.

Shapes: S source steps, T target steps, B words, E embedding features, H hidden units, V symbols.
"""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from string import ascii_lowercase
from types import SimpleNamespace
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.exercises.attempt import run_files
from minis2s.exercises.catalogue import EXERCISES, parts
from minis2s.training.optimizers import Adam

USES = [name for name in EXERCISES if name not in ("gate", "rnn", "norm", "cosine")]

SYMBOLS = "_<>" + ascii_lowercase
PAD, START, END = range(3)
LONGEST = 6  # letters in a word
EMBEDDING, HIDDEN, BATCH_SIZE = 16, 48, 32
STEPS, LEARNING_RATE, CLIP_LIMIT = 500, 0.02, 1.0
LSTM_WEIGHTS = ("enc_w_ih", "enc_w_hh", "enc_bias", "dec_w_ih", "dec_w_hh", "dec_bias")

Mine = SimpleNamespace  # the student's functions, by name
Weights = dict[str, Array]


def load_answers(folder: Path) -> Mine:
    used = [EXERCISES[name] for name in USES]
    defined = run_files(folder, [exercise.file for exercise in used], replaced=[])
    return Mine(**{name: defined[each.file][name] for each in used for name in each.functions})


def random_words(rng: np.random.Generator, count: int) -> list[str]:
    lengths = rng.integers(1, LONGEST + 1, size=count)
    return ["".join(rng.choice(list(ascii_lowercase), length)) for length in lengths]


def make_batch(words: list[str]) -> tuple[Array, Array]:
    """Return the source (S, B), and the target (T, B): each word reversed, and then END."""
    return _padded_ids(words), _padded_ids([word[::-1] + SYMBOLS[END] for word in words])


def _padded_ids(texts: list[str]) -> Array:
    steps = zip_longest(*texts, fillvalue=SYMBOLS[PAD])
    return np.array([[SYMBOLS.index(symbol) for symbol in step] for step in steps])


def initial_weights(rng: np.random.Generator) -> Weights:
    lstm_shapes = [(4 * HIDDEN, EMBEDDING), (4 * HIDDEN, HIDDEN), (4 * HIDDEN,)]
    shapes = dict(zip(LSTM_WEIGHTS, lstm_shapes * 2, strict=True))
    shapes |= {"out_weight": (len(SYMBOLS), 2 * HIDDEN), "out_bias": (len(SYMBOLS),)}
    weights = {name: 0.1 * rng.standard_normal(shape) for name, shape in shapes.items()}
    return weights | {"table": rng.standard_normal((len(SYMBOLS), EMBEDDING))}


def forward(mine: Mine, w: Weights, source: Array, target: Array) -> tuple[float, Array, Any]:
    """Return the mean loss, the logits (T, B, V) and the caches."""
    source_mask, target_mask = 1.0 * (source != PAD), 1.0 * (target != PAD)
    start = np.full(target.shape[1], START)  # after it, each step is fed the previous target
    ids = np.vstack([source, start, target[:-1]])  # both sides share one table

    x, embedding = mine.embedding_forward(ids.ravel(), w["table"])
    read, fed = np.split(x.reshape(*ids.shape, EMBEDDING), [len(source)])
    lstm_weights = [w[name] for name in LSTM_WEIGHTS]
    (memory, decoded), handover = mine.handover_forward(read, source_mask, fed, *lstm_weights)
    queries, keys = decoded.swapaxes(0, 1), memory.swapaxes(0, 1)  # attention has B first
    context, attention = mine.attention_forward(queries, keys, keys, source_mask.T)
    features = np.concatenate([decoded, context.swapaxes(0, 1)], axis=2).reshape(-1, 2 * HIDDEN)
    logits, linear = mine.linear_forward(features, w["out_weight"], w["out_bias"])
    losses, loss = mine.loss_forward(logits, target.ravel())
    mean, masked_mean = mine.masked_mean_forward(losses.reshape(target_mask.shape), target_mask)

    caches = embedding, handover, attention, linear, loss, masked_mean
    return float(mean), logits.reshape(*target.shape, -1), caches


def backward(mine: Mine, caches: Any) -> Weights:
    """`parts` lets an answer return a single gradient alone or in a tuple, as marking does."""
    embedding, handover, attention, linear, loss, masked_mean = caches
    (dlosses,) = parts(mine.masked_mean_backward(1.0, masked_mean))
    (dlogits,) = parts(mine.loss_backward(dlosses.ravel(), loss))
    dfeatures, dout_weight, dout_bias = mine.linear_backward(dlogits, linear)
    ddecoded, dcontext = np.split(dfeatures.reshape(*dlosses.shape, -1), 2, axis=2)
    dqueries, dkeys, dvalues = mine.attention_backward(dcontext.swapaxes(0, 1), attention)
    ddecoded = ddecoded + dqueries.swapaxes(0, 1)  # it was a feature and a query
    dmemory = (dkeys + dvalues).swapaxes(0, 1)  # it was the keys and the values
    dread, dfed, *dlstm_weights = mine.handover_backward((dmemory, ddecoded), handover)
    dx = np.concatenate([dread, dfed]).reshape(-1, EMBEDDING)
    (dtable,) = parts(mine.embedding_backward(dx, embedding))

    grads = dict(zip(LSTM_WEIGHTS, dlstm_weights, strict=True))
    return grads | {"out_weight": dout_weight, "out_bias": dout_bias, "table": dtable}


def train(mine: Mine, w: Weights, rng: np.random.Generator, steps: int) -> Iterator[float]:
    """Update `w` with Adam, on new random words at each step. Yield each step's loss."""
    adam = Adam(w)
    for step in range(1, steps + 1):
        loss, _, caches = forward(mine, w, *make_batch(random_words(rng, BATCH_SIZE)))
        grads = backward(mine, caches)
        clipped = mine.clip_gradients(list(grads.values()), CLIP_LIMIT)
        adam.lr = LEARNING_RATE * min(1, 2 * (1 - step / steps))  # it falls to 0 in the second half
        adam.step(dict(zip(grads, clipped, strict=True)))
        yield loss


def reverse(mine: Mine, w: Weights, words: list[str]) -> dict[str, str]:
    """Greedy decoding: the decoder is fed its own best symbols, and never sees the answer."""
    source = _padded_ids(words)
    output = np.full((LONGEST + 1, len(words)), END)
    for t in range(len(output)):
        _, logits, _ = forward(mine, w, source, output[: t + 1])  # the loss is not used
        output[t] = logits[t].argmax(axis=1)
    texts = ["".join(SYMBOLS[k] for k in column) for column in output.T]
    return {word: text.partition(SYMBOLS[END])[0] for word, text in zip(words, texts, strict=True)}
