"""Resume a saved run, if the options and the data are still the same."""

import hashlib
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

from minis2s.data.corpus import Corpus
from minis2s.data.datasets import load_training_data
from minis2s.data.examples import encode_corpus
from minis2s.data.holding_out import hold_out_pairs, hold_out_sources
from minis2s.data.reading import ReadOptions
from minis2s.data.summary import summarize
from minis2s.errors import InputError, flag
from minis2s.training import run_folder
from minis2s.training.job import Job, Prepared
from minis2s.training.recipe import Recipe, choose_for_training
from minis2s.training.run_folder import Fingerprints, Saved
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import moved
from minis2s.translation.weight_files import LAST, load

MAY_CHANGE = ("epochs", "max_steps", "patience", "lr", "clip", "graphs")


def resume_run(job: Job, folder: Path, saved: Saved) -> Prepared:
    recipe = _resumed_recipe(job, saved)
    training, validation = _same_data(job, saved)

    translator = load(folder / LAST)
    source, target = translator.source_vocab, translator.target_vocab
    training, examples = encode_corpus(training, source, target)
    validation, held_out = encode_corpus(validation, source, target)

    device, note = choose_for_training(job.device, translator.model.config, recipe, examples)
    trainer = Trainer(moved(translator, device), recipe, examples, held_out)
    run_folder.restore(folder, trainer, saved)
    summary = summarize((training, validation), (examples, held_out), (source, target))
    return Prepared(trainer, saved.origin, saved, list(summary), note)


def fingerprints(training: Corpus, validation: Corpus) -> Fingerprints:
    """What a run saves of its data, to recognise it later."""
    return {"training": _fingerprint(training), "validation": _fingerprint(validation)}


def _fingerprint(corpus: Corpus) -> dict[str, Any]:
    digest = hashlib.sha256()
    for source, target in corpus.pairs:
        digest.update(f"{source}\t{target}\n".encode())
    return {"pairs": len(corpus.pairs), "sha256": digest.hexdigest()}


def _resumed_recipe(job: Job, saved: Saved) -> Recipe:
    """An option that is not given keeps its saved value, except `max_steps`, which is dropped."""
    recipe = replace(saved.recipe, max_steps=None).with_options(job.options)
    before = {"preset": saved.origin.preset, **asdict(saved.recipe)}
    now = {"preset": job.preset or saved.origin.preset, **asdict(recipe)}
    changes = []
    for name, value in now.items():
        if value != before[name] and name not in MAY_CHANGE:
            changes.append(f"{flag(name)} was {before[name]} and is now {value}")
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. For a new run, choose another --out"
        )
    return recipe


def _same_data(job: Job, saved: Saved) -> tuple[Corpus, Corpus]:
    """The run's training and validation pairs, read again."""
    refusal: InputError | None = None
    for reading in _readings(job.reading):
        for hold_out in (hold_out_sources, hold_out_pairs):  # the first release held out pairs
            try:
                splits = load_training_data(
                    job.data, job.valid, saved.recipe.seed, reading, hold_out
                )
            except InputError as error:
                refusal = refusal or error
                break
            now = fingerprints(*splits)
            if now == saved.origin.data:
                return splits
            difference = _difference(saved.origin.data, now)
            refusal = refusal or InputError(f"cannot resume: {difference}")
    assert refusal is not None
    raise refusal


def _readings(asked: ReadOptions) -> list[ReadOptions]:
    """What the user asked for, and then the other ways in which the first release read files.

    Trying them is safe, since a result is used only if its fingerprints are those of the run.
    """
    columns = [asked.columns] if asked.columns else [None, (1, 2), ("source", "target")]
    headers = [None, False] if asked.header is None else [asked.header]
    formats = [asked.format] if asked.format else [None, "tsv"]
    return [ReadOptions(asked.encoding, *way) for way in product(formats, columns, headers)]


def _difference(before: Fingerprints, now: Fingerprints) -> str:
    split = "training" if before["training"] != now["training"] else "validation"
    old_count, new_count = before[split]["pairs"], now[split]["pairs"]
    how = f"there were {old_count:,} pairs, and there are now {new_count:,}"
    if old_count == new_count:
        how = "there are as many pairs as before, but their text or order differs"
    return f"the {split} data has changed: {how}"
