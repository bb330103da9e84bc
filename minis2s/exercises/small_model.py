"""An encoder-decoder with attention, in which every gradient comes from the student's answers.

It learns to reverse words. `mine` holds the student's functions, by name.

Shapes: S source steps, T target steps, B words, E embedding features, H hidden units, V symbols.
"""

from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase
from types import SimpleNamespace
from typing import Any, NamedTuple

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

Weights = dict[str, Array]


class Batch(NamedTuple):
    source: Array  # (S, B): the word
    fed: Array  # (T, B): START, then the reversed word
    target: Array  # (T, B): the reversed word, then END


def load_answers(folder: Path) -> SimpleNamespace:
    used = [EXERCISES[name] for name in USES]
    defined = run_files(folder, [exercise.file for exercise in used], replaced=[])
    functions = {name: defined[e.file][name] for e in used for name in e.functions}
    return SimpleNamespace(**functions)


def random_words(rng: np.random.Generator, count: int) -> list[str]:
    lengths = rng.integers(1, LONGEST + 1, size=count)
    return ["".join(rng.choice(list(ascii_lowercase), length)) for length in lengths]


def make_batch(words: list[str]) -> Batch:
    backwards = [word[::-1] for word in words]
    fed = [SYMBOLS[START] + word for word in backwards]
    target = [word + SYMBOLS[END] for word in backwards]
    return Batch(_padded_ids(words), _padded_ids(fed), _padded_ids(target))


def _padded_ids(texts: list[str]) -> Array:
    ids = np.full((max(map(len, texts)), len(texts)), PAD)
    for column, text in enumerate(texts):
        ids[: len(text), column] = [SYMBOLS.index(symbol) for symbol in text]
    return ids


def initial_weights(rng: np.random.Generator) -> Weights:
    lstm_shapes = [(4 * HIDDEN, EMBEDDING), (4 * HIDDEN, HIDDEN), (4 * HIDDEN,)]
    shapes = dict(zip(LSTM_WEIGHTS, lstm_shapes * 2, strict=True))
    shapes |= {"out_weight": (len(SYMBOLS), 2 * HIDDEN), "out_bias": (len(SYMBOLS),)}
    weights = {name: 0.1 * rng.standard_normal(shape) for name, shape in shapes.items()}
    return weights | {"table": rng.standard_normal((len(SYMBOLS), EMBEDDING))}


def forward(mine: SimpleNamespace, w: Weights, batch: Batch) -> tuple[float, Array, Any]:
    """Return the mean loss, the logits (T, B, V) and the caches."""
    source_mask, target_mask = 1.0 * (batch.source != PAD), 1.0 * (batch.target != PAD)
    ids = np.concatenate([batch.source, batch.fed])  # both sides share one table

    x, embedding = mine.embedding_forward(ids.ravel(), w["table"])
    source, fed = np.split(x.reshape(*ids.shape, EMBEDDING), [len(batch.source)])
    lstm_weights = [w[name] for name in LSTM_WEIGHTS]
    (memory, decoded), handover = mine.handover_forward(source, source_mask, fed, *lstm_weights)
    queries, keys = decoded.swapaxes(0, 1), memory.swapaxes(0, 1)  # attention has B first
    context, attention = mine.attention_forward(queries, keys, keys, source_mask.T)
    features = np.concatenate([decoded, context.swapaxes(0, 1)], axis=2).reshape(-1, 2 * HIDDEN)
    logits, linear = mine.linear_forward(features, w["out_weight"], w["out_bias"])
    losses, loss = mine.loss_forward(logits, batch.target.ravel())
    mean, masked_mean = mine.masked_mean_forward(losses.reshape(target_mask.shape), target_mask)

    caches = embedding, handover, attention, linear, loss, masked_mean
    return float(mean), logits.reshape(*batch.target.shape, -1), caches


def backward(mine: SimpleNamespace, caches: Any) -> Weights:
    """`parts` lets an answer return a single gradient alone or in a tuple, as marking does."""
    embedding, handover, attention, linear, loss, masked_mean = caches
    (dlosses,) = parts(mine.masked_mean_backward(1.0, masked_mean))
    (dlogits,) = parts(mine.loss_backward(dlosses.ravel(), loss))
    dfeatures, dout_weight, dout_bias = mine.linear_backward(dlogits, linear)
    ddecoded, dcontext = np.split(dfeatures.reshape(*dlosses.shape, -1), 2, axis=2)
    dqueries, dkeys, dvalues = mine.attention_backward(dcontext.swapaxes(0, 1), attention)
    ddecoded = ddecoded + dqueries.swapaxes(0, 1)  # it was a feature and a query
    dmemory = (dkeys + dvalues).swapaxes(0, 1)  # it was the keys and the values
    dsource, dfed, *dlstm_weights = mine.handover_backward((dmemory, ddecoded), handover)
    dx = np.concatenate([dsource, dfed]).reshape(-1, EMBEDDING)
    (dtable,) = parts(mine.embedding_backward(dx, embedding))

    grads = dict(zip(LSTM_WEIGHTS, dlstm_weights, strict=True))
    return grads | {"out_weight": dout_weight, "out_bias": dout_bias, "table": dtable}


def train(
    mine: SimpleNamespace, w: Weights, rng: np.random.Generator, steps: int
) -> Iterator[float]:
    """Update `w` with Adam, on new random words at each step. Yield each step's loss."""
    adam = Adam(w)
    for step in range(1, steps + 1):
        loss, _, caches = forward(mine, w, make_batch(random_words(rng, BATCH_SIZE)))
        grads = backward(mine, caches)
        clipped = mine.clip_gradients(list(grads.values()), CLIP_LIMIT)
        adam.lr = LEARNING_RATE * min(1, 2 * (1 - step / steps))  # it falls to 0 in the second half
        adam.step(dict(zip(grads, clipped, strict=True)))
        yield loss


def reverse(mine: SimpleNamespace, w: Weights, words: list[str]) -> list[str]:
    """Greedy decoding: the decoder is fed its own best symbols, and never sees the answer."""
    source = _padded_ids(words)
    fed = np.full((1, len(words)), START)
    for _ in range(LONGEST + 1):
        _, logits, _ = forward(mine, w, Batch(source, fed, fed))  # the loss is not used
        fed = np.vstack([fed, logits[-1].argmax(axis=1)])
    texts = ["".join(SYMBOLS[k] for k in column) for column in fed[1:].T]
    return [text.partition(SYMBOLS[END])[0] for text in texts]
