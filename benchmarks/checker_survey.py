"""How often the checker is right about our model and other layers. The tests run a small share."""

import argparse
import multiprocessing
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import form_cases, recurrent_cases
from minis2s import check_gradients
from minis2s.diagnosis.bugs import BUGS
from minis2s.diagnosis.frozen import SMALL, freeze_batch, random_model
from minis2s.diagnosis.locate import diagnose

# Where each bug first shows in the default trial: 2 layers, 5 encoder and 4 decoder steps.
# A list names the tensors of a bug that lies outside the time loops.
PLACES = {
    "dropped-dc-carry": "decoder, layer 1, step 2, dc",
    "ungated-dc-carry": "decoder, layer 1, step 2, dc",
    "overwritten-dh": "decoder, layer 1, step 2, dh",
    "wrong-cell-state": "decoder, layer 1, step 3, gate f",
    "missing-tanh-derivative": "decoder, layer 1, step 3, gates i, f, g",
    "missing-sigmoid-derivative": "decoder, layer 1, step 3, gate o",
    "swapped-gates": "decoder, layer 1, step 3, gates g, o",
    "overwritten-weight-gradient": ["decoder.rnn.weight_hh_l0", "decoder.rnn.weight_hh_l1"],
    "wrong-hidden-state": ["decoder.rnn.weight_hh_l0", "decoder.rnn.weight_hh_l1"],
    "lost-repeated-id": ["encoder.embedding.weight"],
    "scatter-to-true-tokens": ["decoder.embedding.weight"],
    "fresh-dropout-mask": "decoder, layer 0, step ?, dh",  # the last step where the masks differ
    "missing-reset-gate": "decoder, layer 1, step 3, gate n_hh",
    "dropped-update-path": "decoder, layer 1, step 2, dh",
    "tanh-taken-twice": "decoder, layer 1, step 3, gate g",
    "lost-value-gradient": "encoder, layer 1, step 4, dh",
    "unreversed-gradient": "encoder, layer 0 reverse, step 4, dh",
    "lost-context-gradient": "encoder, layer 1, step 4, dh and dc",
    "lost-context-dc": "encoder, layer 1, step 4, dc",
    "wrong-permutation": "encoder, layer 1, step 4, dh and dc",
    "padding-in-the-loss": "decoder, layer 1, step 3, dh",
}


def random_trial(seed):
    """Narrow models are checked entry by entry, and wide ones along directions."""
    rng = np.random.default_rng([seed, 2])
    widths = [1, 2, 3] if rng.random() < 0.5 else [17, 24, 32]
    hidden, source, target = rng.choice(widths, 3).tolist()
    config = replace(
        SMALL,
        layers=int(rng.choice([1, 2, 3], p=[0.6, 0.3, 0.1])),
        hidden=hidden,
        source_embedding=source,
        target_embedding=target,
        source_vocab_size=int(rng.integers(5, 12)),
        target_vocab_size=int(rng.integers(5, 12)),
        dropout=float(rng.choice([0, 0.2, 0.5])),
        cell=str(rng.choice(["lstm", "gru", "rnn"], p=[0.5, 0.25, 0.25])),
        bidirectional=bool(rng.random() < 0.25),
        attention=str(rng.choice(["none", "dot", "additive"], p=[0.6, 0.2, 0.2])),
    )
    lengths = rng.integers(1, 4, (2, rng.integers(1, 5))).tolist()
    return freeze_batch(random_model(config, seed, "cpu"), rng.choice([0, 0.5, 1]), seed, lengths)


def right_model(seed):
    verdicts = set(random_trial(seed).check().verdicts.values())
    return next(kind for kind in ("wrong", "unresolved", "ok") if kind in verdicts)


def small_error(seed):
    """One tensor's gradient is 0.1% too large."""
    trial = random_trial(seed)
    grads = trial.gradients()
    name = np.random.default_rng(seed).choice([name for name in grads if grads[name].any()])
    grads[name] *= 1.001
    verdicts = check_gradients(trial.loss, trial.model.params, grads, rtol=0).verdicts
    wrong = [tensor for tensor, verdict in verdicts.items() if verdict == "wrong"]
    return "placed" if wrong == [name] else f"seed {seed}: {name} is off, but found {wrong}"


def planted_bug(name, seed, hidden=SMALL.hidden):
    config = replace(SMALL, hidden=hidden, **BUGS[name].needs)
    trial = freeze_batch(random_model(config, seed, "cpu"), 0.5, seed)
    right = trial.gradients().flat
    BUGS[name].plant(trial.model)
    if (trial.gradients().flat == right).all():
        return "changes no gradient"
    report = trial.check()
    diagnosis = diagnose(trial, report)
    place, expected = diagnosis.place, PLACES[name]
    found = (
        str(place._replace(step="?") if "?" in expected else place) if place else diagnosis.causes
    )
    return "placed" if found == expected and not report.ok else f"{name}, seed {seed}: {found}"


def right_layer(style, seed):
    report = recurrent_cases.check(style(np.random.default_rng(seed), H=8))
    return "ok" if report.ok else f"{style.__name__}, seed {seed}: {report.verdicts}"


def layer_bug(style, bug, seed):
    case = style(np.random.default_rng(seed), bug, H=8)
    found = recurrent_cases.place(recurrent_cases.check(case))
    if found != recurrent_cases.expected_place(style, bug, case):
        return f"{style.__name__}, {bug}, seed {seed}: {found}"
    return found[0]


HABITS = [
    form_cases.Habits(*values)
    for values in product(
        (0.01, 0.5, 30), ("float64", "float32"), (None, "value", "norm"), (False, True)
    )
]


def form_trial(form, cell, bug, habits, seed):
    """What became of one layer. Anything but a short word is a failure, and says which."""
    case = form(np.random.default_rng(seed), cell, bug, habits)
    report = recurrent_cases.check(case, seed=seed)
    found, text = recurrent_cases.place(report), report.diagnosis and report.diagnosis.explanation
    trial = f"{form.__name__}, {cell}, {bug}, {tuple(habits)}, seed {seed}: {text}"
    if report.ok:
        return f"false ok: {trial}" if bug or habits.mean else "ok"
    said = {"clips": habits.clip, "constant factor": habits.mean, "truncated": habits.truncate}
    if any(words in text and not is_true for words, is_true in said.items()):
        return f"false sentence: {trial}"
    if not bug:
        is_explained = found == ("unknown", None, ()) and "the gradients are right" in text
        return "explained" if is_explained and any(said.values()) else f"false alarm: {trial}"
    cause, step, gates = form_cases.BUGS[cell][bug]
    if found == (cause, step, tuple(gates)):
        return "placed"
    is_unknown = found in [("unknown", None, ()), ("unknown", step, tuple(gates))]
    return "unknown" if is_unknown else f"misplaced: {trial}"


def form_trials(rounds):
    """Each form, cell and set of habits, once right and once with a random bug, in each round."""
    crossing = list(product(range(rounds), form_cases.FORMS, form_cases.GATES, HABITS))
    for seed, (_, form, cell, habits) in enumerate(crossing):
        bug = str(np.random.default_rng(seed).choice(list(form_cases.BUGS[cell])))
        yield form, cell, None, habits, seed
        yield form, cell, bug, habits, seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000, help="right ones")
    parser.add_argument("--errors", type=int, default=100, help="of 0.1%% in one tensor")
    parser.add_argument("--seeds", type=int, default=10, help="for each planted bug")
    parser.add_argument("--layers", type=int, default=200, help="right ones, of each style")
    parser.add_argument("--layer-seeds", type=int, default=1, help="for each bug in each style")
    parser.add_argument("--rounds", type=int, default=1, help="of the three forms and all habits")
    args = parser.parse_args()

    bugs = [(name, seed, (3, 17)[seed % 2]) for seed in range(args.seeds) for name in BUGS]
    layers = product(recurrent_cases.STYLES, range(args.layers))
    layer_bugs = [
        (style, bug, seed)
        for style, places in recurrent_cases.BUGS.items()
        for bug, seed in product(places, range(args.layer_seeds))
        if places[bug]
    ]
    with multiprocessing.Pool(initializer=threadpool_limits, initargs=(1,)) as pool:
        for title, survey, jobs in [
            ("right models", right_model, zip(range(args.models))),
            ("errors of 0.1%", small_error, zip(range(args.errors))),
            ("planted bugs", planted_bug, bugs),
            ("right layers", right_layer, layers),
            ("bugs in layers", layer_bug, layer_bugs),
            ("the three forms", form_trial, form_trials(args.rounds)),
        ]:
            print(f"{title}: {dict(Counter(pool.starmap(survey, jobs, 1)))}", flush=True)


if __name__ == "__main__":
    main()
