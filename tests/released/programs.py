"""Programs that use only what the manual of release 13c9f40 shows. Each returns its numbers.

`values.json` holds what they returned on that release, and is never made anew.
"""

from pathlib import Path

import numpy as np

import minis2s
from minis2s import layers

PAIRS = Path(__file__).parents[1] / "training/format-1/pairs.tsv"
SOURCES = [[4, 5], [6], [7, 7, 4, 8]]
TARGETS = [[4], [5, 9, 5, 6], [7, 8]]
ARCHITECTURES = {
    "classic": {},
    "rnn": {"cell": "rnn"},
    "dot": {"bidirectional": True, "attention": "dot", "tie_weights": True},
    "additive": {"cell": "gru", "bidirectional": True, "attention": "additive"},
}


def small_model(architecture):
    sizes = {"source_vocab_size": 9, "target_vocab_size": 10, "hidden": 4}
    sizes |= {"source_embedding": 3, "target_embedding": 2}
    config = minis2s.ModelConfig(**sizes, dropout=0.2, dtype="float64", **architecture)
    model = minis2s.Seq2Seq(config, seed=3)
    model.params.flat[...] *= 15
    return model


def digest(array):
    """The array's shape, and a sum in which every entry has a weight of its own."""
    array = np.asarray(array, float)
    return [*array.shape, float(np.cos(np.arange(array.size)) @ array.ravel())]


def step_by_hand(architecture, folder):
    model = small_model(architecture)
    batch = model.batch(SOURCES, TARGETS)
    loss, cache = model.forward(batch, model.noise(batch, rng=0), label_smoothing=0.1)
    total, tokens, smoothed = loss
    replayed, again = model.forward(batch, cache.noise)
    found = {"loss": [total, tokens, smoothed, loss.mean, replayed.mean], "fed": cache.noise.fed}
    for side in ("encoder", "decoder"):
        for row, steps in enumerate(getattr(cache, side).side.steps):
            x, h_prev, cell_cache = steps[2]
            found[f"{side} {row}"] = np.hstack([x, h_prev, *cell_cache, steps[2].cell_cache[0]])
            found[f"{side} {row} sizes"] = [len(step.x) for step in steps]
    found["weighted"] = model.backward(again, dlosses=np.arange(10.0)).flat
    return found | dict(model.backward(cache))


def padded_calls(architecture, folder):
    model = small_model(architecture)
    source = np.array([[2, 7, 8, 3], [2, 6, 3, 1]]).T
    target = np.array([[2, 8, 7, 3], [2, 9, 3, 1]]).T
    state = model.encoder(source)
    stepped = model.decoder(target[0], *state)
    return dict(enumerate([*state, *stepped, model(source, target, 0.5, rng=0)]))


def time_loop(architecture, folder):
    """Two spans. Their backward passes follow the upgrade step for joining caches with `+`."""
    cell, rng = getattr(layers, architecture.get("cell", "lstm").upper()), np.random.default_rng(0)

    def weights():
        gates = 2 * len(cell.gates)
        linears = [(rng.normal(size=(gates, width)), rng.normal(size=gates)) for width in (3, 2)]
        return layers.RecurrentWeights(*(layers.LinearWeights(*linear) for linear in linears))

    used, grads, x = weights(), weights(), rng.normal(size=(8, 3))
    initial, dfinal = (tuple(rng.normal(size=(len(cell.states), 3, 2))) for _ in range(2))
    early, middle, first = layers.recurrent_forward(x[:5], [3, 2], initial, used, cell)
    late, final, second = layers.recurrent_forward(x[5:], [2, 1], middle, used, cell)
    dy = rng.normal(size=(8, 2))
    dlate, dmiddle = layers.recurrent_backward(dy[5:], dfinal, second, used, cell, grads)
    dx, dinitial = layers.recurrent_backward(dy[:5], dmiddle, first, used, cell, grads, add=True)
    dx = np.vstack([dx, dlate])
    dzx, dzh, *_ = cell.backward(dfinal, first[0].cell_cache)
    dweights = [tensor for linear in grads for tensor in linear]
    return dict(enumerate([early, late, *final, dx, *dinitial, dzx, dzh, *dweights]))


def whole_run(architecture, folder):
    options = {"hidden": 6, "embedding": 4, "layers": 2, "batch_size": 16, "lr": 0.03}
    options |= {"dropout": 0.2, "teacher_forcing": 0.5, "label_smoothing": 0.1, "epochs": 2}
    options |= {"preset": "classic", "tokenizer": "char", "dtype": "float64", **architecture}
    translator = minis2s.train(PAIRS, folder, valid=PAIRS, **options)
    source, target = PAIRS.read_text("utf-8").splitlines()[0].split("\t")
    found = dict(translator.model.params)
    for k, (text, *scores) in enumerate(translator.n_best([source], beam=3)[0]):
        found[f"beam {k}"] = [*map(ord, text), *scores]
    found["greedy"] = [*map(ord, translator.translate([source])[0])]

    traced = minis2s.trace(translator, source, target, token=3, teacher_forcing=0.5)
    encoder, decoder, _, losses, probabilities, attention = traced
    found |= {"losses": losses, "p": probabilities}
    found["attention"] = [] if attention is None else attention
    for side, traced_side in (("encoder", encoder), ("decoder", decoder)):
        for kind in ("values", "gradients", "carried"):
            arrays = getattr(traced_side, kind)
            found |= {f"{side} {kind} {name}": array for name, array in arrays.items()}
    return found


PROGRAMS = {f.__name__: f for f in (step_by_hand, padded_calls, time_loop, whole_run)}


def run(program, architecture, folder):
    found = PROGRAMS[program](ARCHITECTURES[architecture], folder)
    return {str(name): digest(array) for name, array in found.items()}
