"""From DATA and options to a trainer. All that can be wrong with the input shows up here."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, resolve_device
from minis2s.data.datasets import Data, PathLike, dataset_name, load_training_data
from minis2s.data.subwords import suitable_size
from minis2s.data.tokenizers import suitable_tokenizer
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training import run_folder
from minis2s.training.checkpoints import load
from minis2s.training.recipe import Recipe, default_preset, preset_recipe
from minis2s.training.trainer import Trainer
from minis2s.training.translator import Example, Translator, encode_pairs, fit_length_ratio


class Prepared(NamedTuple):
    trainer: Trainer
    preset: str
    notes: list[str]  # about the data, for the user to see


def prepare(
    data: Data, valid: Data | None, preset: str | None, device: str, options: dict[str, Any]
) -> Prepared:
    seed = Recipe().with_options(options).seed  # refuses a bad option before any download
    device, name = resolve_device(device), dataset_name(data)
    training, validation = load_training_data(data, valid, seed)
    preset = preset or default_preset(name)
    recipe = preset_recipe(preset, name, len(training.pairs)).with_options(options)

    source = _vocabulary("source", [pair[0] for pair in training.pairs], recipe, preset)
    target = _vocabulary("target", [pair[1] for pair in training.pairs], recipe, preset)
    recipe = replace(recipe, source_tokenizer=source.tokenizer, target_tokenizer=target.tokenizer)
    examples = encode_pairs(training.pairs, source, target)

    model = Seq2Seq(recipe.model_config(len(source), len(target)), seed=seed, device=device)
    if recipe.unigram_bias:
        model.params["decoder.fc_out.bias"] = _log_frequencies(examples, len(target))
    translator = Translator(model, source, target, fit_length_ratio(examples))
    trainer = Trainer(translator, recipe, examples, encode_pairs(validation.pairs, source, target))
    return Prepared(trainer, preset, list(dict.fromkeys(training.notes + validation.notes)))


def train(
    data: Data,
    out: PathLike,
    *,
    valid: Data | None = None,
    preset: str | None = None,
    device: str = "cpu",
    **options: Any,
) -> Translator:
    """Do what `minis2s train` does, silently, and return the best model.

    `options` are the command's, with underscores: `hidden=64, batch_size=32`.
    """
    folder = Path(out)
    run_folder.require_unused(folder)
    for _ in prepare(data, valid, preset, device, options).trainer.run(folder):
        pass
    return load(folder, device)


def _log_frequencies(examples: list[Example], vocab_size: int) -> Array:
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
