"""From DATA and options to a trainer. All that can be wrong with the input shows up here."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, resolve_device
from minis2s.data.datasets import Data, dataset_name, load_training_data
from minis2s.data.examples import Examples, encode_corpus
from minis2s.data.reading import ReadOptions
from minis2s.data.subwords import suitable_size
from minis2s.data.summary import summarize
from minis2s.data.tokenizers import suitable_tokenizer
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training import run_folder
from minis2s.training.presets import default_preset, preset_recipe
from minis2s.training.recipe import Recipe
from minis2s.training.resume import fingerprint, require_same_data, resumed_recipe
from minis2s.training.run_folder import Origin, Saved
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator, fit_length_ratio
from minis2s.translation.weight_files import LAST, load


class Prepared(NamedTuple):
    trainer: Trainer
    origin: Origin
    saved: Saved | None  # the state that the trainer goes on from
    summary: list[str]  # of the data, for the user to see


def prepare(
    data: Data,
    valid: Data | None,
    preset: str | None,
    device: str,
    options: dict[str, Any],
    reading: ReadOptions | None = None,
    folder: Path | None = None,
    resume: bool = False,
) -> Prepared:
    """Nothing is written yet. With `resume`, go on from the run in `folder` if there is one."""
    saved = run_folder.read_saved(folder) if folder and resume else None
    if folder and not saved:
        run_folder.require_unused(folder)
    # A bad option is refused before any download.
    recipe = resumed_recipe(saved, preset, options) if saved else Recipe().with_options(options)
    device, name = resolve_device(device), dataset_name(data)
    training, validation = load_training_data(data, valid, recipe.seed, reading)
    fingerprints = {"training": fingerprint(training), "validation": fingerprint(validation)}

    if folder and saved:
        require_same_data(saved, fingerprints)
        preset, translator = saved.origin.preset, load(folder / LAST, device)
        source, target = translator.source_vocab, translator.target_vocab
        training, examples = encode_corpus(training, source, target)
    else:
        preset = preset or default_preset(name)
        recipe = preset_recipe(preset, name, len(training.pairs)).with_options(options)
        source = _vocabulary("source", [pair[0] for pair in training.pairs], recipe, preset)
        target = _vocabulary("target", [pair[1] for pair in training.pairs], recipe, preset)
        recipe = replace(
            recipe, source_tokenizer=source.tokenizer, target_tokenizer=target.tokenizer
        )
        training, examples = encode_corpus(training, source, target)
        translator = _fresh_translator(recipe, source, target, examples, device)

    validation, held_out = encode_corpus(validation, source, target)
    trainer = Trainer(translator, recipe, examples, held_out)
    if folder and saved:
        run_folder.restore(folder, trainer, saved)
    summary = summarize((training, validation), (examples, held_out), (source, target))
    return Prepared(trainer, Origin(preset, fingerprints), saved, list(summary))


def _fresh_translator(
    recipe: Recipe, source: Vocabulary, target: Vocabulary, examples: Examples, device: str
) -> Translator:
    model = Seq2Seq(recipe.model_config(len(source), len(target)), seed=recipe.seed, device=device)
    if recipe.unigram_bias:
        model.params["decoder.fc_out.bias"] = _log_frequencies(examples, len(target))
    return Translator(model, source, target, fit_length_ratio(examples))


def _log_frequencies(examples: Examples, vocab_size: int) -> Array:
    """Centred logits of how often each target token occurs.

    With a bias of zero, a model first learns these frequencies by driving its tanh units to ±1,
    where they pass little gradient, and is slow to recover.
    """
    ids = np.fromiter(chain.from_iterable([*target, EOS] for _, target in examples), np.int32)
    logits: Array = np.log1p(np.bincount(ids, minlength=vocab_size))
    logits -= logits.mean()
    return logits


def _vocabulary(side: str, texts: list[str], recipe: Recipe, preset: str) -> Vocabulary:
    for_sentences = "subword" if preset == "attention" else "word"
    tokenizer = getattr(recipe, f"{side}_tokenizer") or suitable_tokenizer(texts, for_sentences)
    if tokenizer == "subword":
        return Vocabulary.learn(texts, recipe.lowercase, recipe.subwords or suitable_size(texts))
    vocabulary = Vocabulary.build(texts, tokenizer, recipe.lowercase, recipe.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise InputError(
            f"no {side} token occurs {recipe.min_count} times, so the vocabulary would be empty: "
            "lower --min-count, or use --tokenizer char"
        )
    return vocabulary
