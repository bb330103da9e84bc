"""Resume a saved run, if the options and the data are still the same."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from minis2s.data.corpus import Corpus
from minis2s.data.datasets import load_training_data
from minis2s.data.examples import encode_corpus
from minis2s.data.summary import summarize
from minis2s.errors import InputError
from minis2s.training import run_folder
from minis2s.training.job import Job, Prepared
from minis2s.training.recipe import Recipe
from minis2s.training.run_folder import Saved
from minis2s.training.trainer import Trainer
from minis2s.translation.weight_files import LAST, load

MAY_CHANGE = ("epochs", "max_steps", "patience", "lr", "clip")


def resume_run(job: Job, folder: Path, saved: Saved) -> Prepared:
    recipe = _resumed_recipe(job, saved)
    training, validation = load_training_data(job.data, job.valid, recipe.seed, job.reading)
    _require_same_data(saved, fingerprints(training, validation))

    translator = load(folder / LAST, job.device)
    source, target = translator.source_vocab, translator.target_vocab
    training, examples = encode_corpus(training, source, target)
    validation, held_out = encode_corpus(validation, source, target)

    trainer = Trainer(translator, recipe, examples, held_out)
    run_folder.restore(folder, trainer, saved)
    summary = summarize((training, validation), (examples, held_out), (source, target))
    return Prepared(trainer, saved.origin, saved, list(summary))


def fingerprints(training: Corpus, validation: Corpus) -> dict[str, dict[str, Any]]:
    """What a run saves of its data, to recognise it later."""
    return {"training": _fingerprint(training), "validation": _fingerprint(validation)}


def _fingerprint(corpus: Corpus) -> dict[str, Any]:
    digest = hashlib.sha256()
    for source, target in corpus.pairs:
        digest.update(f"{source}\t{target}\n".encode())
    return {"pairs": len(corpus.pairs), "sha256": digest.hexdigest()}


def _resumed_recipe(job: Job, saved: Saved) -> Recipe:
    """An option that is not given keeps its saved value; but `max_steps` was only a pause."""
    recipe = replace(saved.recipe, max_steps=None).with_options(job.options)
    before = {"preset": saved.origin.preset, **asdict(saved.recipe)}
    now = {"preset": job.preset or saved.origin.preset, **asdict(recipe)}
    changes = []
    for name, value in now.items():
        if value != before[name] and name not in MAY_CHANGE:
            changes.append(f"--{name.replace('_', '-')} was {before[name]} and is now {value}")
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. For a new run, choose another --out"
        )
    return recipe


def _require_same_data(saved: Saved, data: dict[str, dict[str, Any]]) -> None:
    for split, now in data.items():
        before = saved.origin.data[split]
        if before == now:
            continue
        how = f"there were {before['pairs']:,} pairs, and there are now {now['pairs']:,}"
        if before["pairs"] == now["pairs"]:
            how = "there are as many pairs as before, but their text or order differs"
        raise InputError(f"cannot resume: the {split} data has changed: {how}")
