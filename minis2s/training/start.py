"""Start a run: choose its recipe, build its vocabularies, and draw its first weights."""

from dataclasses import replace

import numpy as np

from minis2s.backend import Array, array_module
from minis2s.data.corpus import Corpus
from minis2s.data.datasets import dataset_name, load_training_data
from minis2s.data.examples import Examples, encode_corpus
from minis2s.data.summary import summarize
from minis2s.data.text_kinds import suitable_tokenizer
from minis2s.data.tokenizers import suitable_size
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, checked, require_one_of
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training import fine_tuning
from minis2s.training.job import Job, Prepared
from minis2s.training.presets import PRESETS, default_preset, preset_recipe
from minis2s.training.recipe import Recipe, check_each_option, choose_for_training
from minis2s.training.resume import fingerprints
from minis2s.training.run_folder import Origin
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator, fit_length_ratio
from minis2s.translation.weight_files import as_translator


def start_run(job: Job) -> Prepared:
    dataset = dataset_name(job.data)
    preset = default_preset(dataset) if job.preset is None else job.preset
    # The recipe depends on the data, but a plainly bad option need not wait for a download.
    require_one_of("preset", preset, PRESETS)
    check_each_option(job.options)
    trained = None if job.start_from is None else as_translator(job.start_from)

    seed = checked("seed", job.options.get("seed", PRESETS[preset].seed), int)
    training, validation = load_training_data(job.data, job.valid, seed, job.reading)
    origin = Origin(preset, fingerprints(training, validation))
    recipe = preset_recipe(preset, dataset, training)

    if trained:
        trained.require_usable_weights()
        recipe = fine_tuning.recipe_for(trained, recipe, job.options)
        source, target = trained.source_vocab, trained.target_vocab
    else:
        recipe = recipe.with_options(job.options)
        source, target = _build_vocabularies(training, recipe, preset)
    recipe = replace(recipe, source_tokenizer=source.tokenizer, target_tokenizer=target.tokenizer)
    training, examples = encode_corpus(training, source, target)
    validation, held_out = encode_corpus(validation, source, target)

    config = recipe.model_config(len(source), len(target))
    device, note = choose_for_training(job.device, config, recipe, examples)
    if trained:
        translator = fine_tuning.copy_of(trained, recipe, fit_length_ratio(examples), device)
    else:
        translator = _fresh_translator(recipe, source, target, examples, device)
    trainer = Trainer(translator, recipe, examples, held_out)
    corpora = training, validation
    summary = summarize(corpora, (examples, held_out), (source, target), trained is not None)
    return Prepared(trainer, origin, None, list(summary), note)


def _build_vocabularies(
    training: Corpus, recipe: Recipe, preset: str
) -> tuple[Vocabulary, Vocabulary]:
    sources, targets = training.sources(), training.targets()
    usual = "subword" if preset == "attention" else "word"  # for text that is made of sentences
    source_tokenizer = recipe.source_tokenizer or suitable_tokenizer(sources, targets, usual)
    target_tokenizer = recipe.target_tokenizer or suitable_tokenizer(targets, sources, usual)
    return (
        _build_vocabulary("source", sources, source_tokenizer, recipe),
        _build_vocabulary("target", targets, target_tokenizer, recipe),
    )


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


def _fresh_translator(
    recipe: Recipe, source: Vocabulary, target: Vocabulary, examples: Examples, device: str
) -> Translator:
    model = Seq2Seq(recipe.model_config(len(source), len(target)), seed=recipe.seed, device=device)
    if recipe.unigram_bias:
        bias = model.params.tree.decoder.output.bias
        bias[...] = array_module(bias).asarray(_log_frequencies(examples, len(target)))
    return Translator(model, source, target, fit_length_ratio(examples))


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
