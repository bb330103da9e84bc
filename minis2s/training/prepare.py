"""From DATA and options to a trainer: for a new run, one `--from` a model, or a resumed one.

All that can be wrong with the input shows up here, before anything is written.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, choose_device
from minis2s.data.corpus import Corpus
from minis2s.data.datasets import Data, PathLike, checked_data, dataset_name
from minis2s.data.examples import Examples, encode_corpus, long_lines, without_long_pairs
from minis2s.data.reading import ReadOptions
from minis2s.data.text_kinds import suitable_tokenizer
from minis2s.data.tokenizers import suitable_size
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, checked, flag, if_out_of_memory, require_one_of
from minis2s.model.seq2seq import Seq2Seq, copy_model
from minis2s.symbols import EOS, SPECIALS
from minis2s.training import run_folder
from minis2s.training.presets import PRESETS, default_preset, preset_recipe
from minis2s.training.recipe import Recipe, check_each_option, choose_for_training
from minis2s.training.run_folder import Origin, Saved
from minis2s.training.splits import SIDES, Files, Splits, find_again, hold_out, summarize
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator, fit_length_ratio, moved
from minis2s.translation.weight_files import LAST, as_translator, load

MAY_CHANGE_ON_RESUME = ("epochs", "max_steps", "patience", "lr", "clip", "graphs")
MAY_CHANGE_IN_A_MODEL = ("dropout", "dtype")  # its weights fit whatever these are
ONLY_FOR_A_NEW_MODEL = ("min_count", "subwords", "unigram_bias")

Options = dict[str, Any]  # only those that the user gave
Vocabularies = tuple[Vocabulary, Vocabulary]  # the source's and the target's


class Prepared(NamedTuple):
    trainer: Trainer
    origin: Origin
    saved: Saved | None  # the state that the trainer goes on from
    notes: list[str]  # on the data and the device, which the command prints
    warnings: list[str]


def prepare(
    data: Data,
    valid: Data | None,
    preset: str | None,
    device: str,
    options: Options,
    reading: ReadOptions | None = None,
    folder: Path | None = None,
    resume: bool = False,
    start_from: PathLike | Translator | None = None,
) -> Prepared:
    """With `resume`, go on from the run in `folder` if there is one."""
    valid = None if valid is None else checked_data("valid", valid)
    files = Files(checked_data("data", data), valid, reading or ReadOptions())
    choose_device(device)  # a missing GPU is reported before the data is read
    saved = run_folder.read_saved(folder) if folder and checked("resume", resume, bool) else None
    if folder and not saved:
        run_folder.require_unused(folder)

    with if_out_of_memory("the pairs do not fit, as training holds all of them: use fewer pairs"):
        trained: Translator | None
        if folder and saved:
            recipe = _resumed_recipe(saved, preset, options)
            preset, trained = saved.origin.preset, load(folder / LAST)
            splits = find_again(files, saved.origin.data, recipe.seed)
            source, target = trained.source_vocab, trained.target_vocab
        else:
            preset = default_preset(dataset_name(files.data)) if preset is None else preset
            trained = None if start_from is None else as_translator(start_from)
            splits, recipe, (source, target) = _plan_new_run(files, preset, options, trained)
        training, examples = encode_corpus(splits.training, source, target)
        validation, held_out = encode_corpus(splits.validation, source, target)
        notes, warnings = summarize(
            corpora=(training, validation),
            examples=(examples, held_out),
            vocabularies=(source, target),
            is_from_a_model=trained is not None and not saved,
        )

    config = recipe.model_config(len(source), len(target))
    device, note = choose_for_training(device, config, recipe, examples)
    with if_out_of_memory("the model does not fit: lower --hidden, --embedding or --layers"):
        if trained and saved:
            translator = moved(trained, device)
        elif trained:
            model = copy_model(trained.model, device, dropout=recipe.dropout, dtype=recipe.dtype)
            length_ratio = max(trained.length_ratio, fit_length_ratio(examples))
            translator = Translator(model, source, target, length_ratio)
        else:
            model = Seq2Seq(config, seed=recipe.seed, device=device)
            if recipe.unigram_bias:
                model.params["decoder.fc_out.bias"] = _log_frequencies(examples, len(target))
            translator = Translator(model, source, target, fit_length_ratio(examples))
        trainer = Trainer(translator, recipe, examples, held_out)
        if folder and saved:
            run_folder.restore(folder, trainer, saved)
    return Prepared(trainer, Origin(preset, splits.record()), saved, [*notes, note], warnings)


def _plan_new_run(
    files: Files, preset: str, options: Options, trained: Translator | None
) -> tuple[Splits, Recipe, Vocabularies]:
    # The recipe depends on the data, but a plainly bad option need not wait for a download.
    require_one_of("preset", preset, PRESETS)
    check_each_option(options)
    seed = checked("seed", options.get("seed", PRESETS[preset].seed), int)
    corpus, validation = files.load()

    # Long pairs are dropped before any pair is held out. But only the vocabularies can tell which
    # are long, and they come from the training pairs. So if there are any, we begin again.
    while True:
        splits = hold_out(corpus, seed) if validation is None else Splits(corpus, validation)
        recipe = preset_recipe(preset, dataset_name(files.data), splits.training)
        if trained:
            recipe = _recipe_from_model(trained, recipe, options)
            source, target = _vocabularies_from_model(trained, corpus)
        else:
            recipe = recipe.with_options(options)
            source, target = _build_vocabularies(splits.training, recipe, preset)
        too_long = long_lines(corpus, source, target) if validation is None else []
        if not too_long:
            break
        corpus = without_long_pairs(corpus, too_long)
    recipe = replace(recipe, source_tokenizer=source.tokenizer, target_tokenizer=target.tokenizer)
    return splits, recipe, (source, target)


def _build_vocabularies(training: Corpus, recipe: Recipe, preset: str) -> Vocabularies:
    sources, targets = training.sources(), training.targets()
    usual = "subword" if preset == "attention" else "word"  # for text that is made of sentences
    source_tokenizer = recipe.source_tokenizer or suitable_tokenizer(sources, targets, usual)
    target_tokenizer = recipe.target_tokenizer or suitable_tokenizer(targets, sources, usual)
    source = _build_vocabulary("source", sources, source_tokenizer, recipe)
    target = _build_vocabulary("target", targets, target_tokenizer, recipe)
    return replace(source, reverse=recipe.reverse_source), target


def _build_vocabulary(side: str, texts: list[str], tokenizer: str, recipe: Recipe) -> Vocabulary:
    if tokenizer == "subword":
        return Vocabulary.learn(texts, recipe.lowercase, recipe.subwords or suitable_size(texts))
    vocabulary = Vocabulary.build(texts, tokenizer, recipe.lowercase, recipe.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise InputError(
            f"no {side} token occurs {recipe.min_count} times, so the vocabulary would be empty: "
            "lower --min-count, or use --tokenizer char"
        )
    return vocabulary


def _log_frequencies(examples: Examples, vocab_size: int) -> Array:
    """Centred logits of how often each target token occurs.

    With a bias of zero, a model first learns these frequencies by driving its tanh units to ±1,
    where they pass little gradient, and is slow to recover.
    """
    counts = np.zeros(vocab_size)
    for example in examples:
        np.add.at(counts, [*example.target, EOS], 1)
    logits: Array = np.log1p(counts)
    logits -= logits.mean()
    return logits


def _recipe_from_model(trained: Translator, preset: Recipe, options: Options) -> Recipe:
    """The model's architecture and tokenizers, and the preset's way of training."""
    trained.require_usable_weights()
    kept: dict[str, Any] = trained.model.config.architecture() | {
        "source_tokenizer": trained.source_vocab.tokenizer,
        "target_tokenizer": trained.target_vocab.tokenizer,
        "lowercase": trained.source_vocab.lowercase,
        "reverse_source": trained.source_vocab.reverse,
    }
    recipe = replace(preset, **kept).with_options(options)
    for name, value in kept.items():
        if getattr(recipe, name) != value and name not in MAY_CHANGE_IN_A_MODEL:
            raise InputError(
                f"--from keeps the model's {flag(name)}, which is {value}, so it "
                f"cannot be {getattr(recipe, name)}"
            )
    for name in ONLY_FOR_A_NEW_MODEL:
        if name in options:
            raise InputError(
                f"--from keeps the model's vocabularies and weights, so {flag(name)} "
                "has no effect: leave it out"
            )
    return recipe


def _vocabularies_from_model(trained: Translator, corpus: Corpus) -> Vocabularies:
    vocabularies = trained.source_vocab, trained.target_vocab
    both_sides = corpus.sources(), corpus.targets()
    for side, vocabulary, texts in zip(SIDES, vocabularies, both_sides, strict=True):
        # A word in an unknown script is just one subword, so subwords count by their characters.
        size: Callable[[str], int] = len if vocabulary.subwords else bool
        total = sum(size(token.strip(" ▁")) for text in texts for token in vocabulary.split(text))
        unknown = sum(size(token) for text in texts for token in vocabulary.unknown_in(text))
        if 2 * unknown >= total:
            raise InputError(
                f"half or more of the {side} tokens in {corpus.name} are unknown to the model, and "
                "--from keeps its vocabularies: train a new model without --from"
            )
    return vocabularies


def _resumed_recipe(saved: Saved, preset: str | None, options: Options) -> Recipe:
    """An option that is not given keeps its saved value, except `max_steps`, which is dropped."""
    recipe = replace(saved.recipe, max_steps=None).with_options(options)
    before = {"preset": saved.origin.preset, **asdict(saved.recipe)}
    now = {"preset": preset or saved.origin.preset, **asdict(recipe)}
    changes = []
    for name, value in now.items():
        if value != before[name] and name not in MAY_CHANGE_ON_RESUME:
            changes.append(f"{flag(name)} was {before[name]} and is now {value}")
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. For a new run, choose another --out"
        )
    return recipe
