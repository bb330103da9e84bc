"""Start a run: a new one, one `--from` a trained model, or one that is resumed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from minis2s.backend import array_module, choose_device, device_of, release_memory
from minis2s.data.corpus import Corpus
from minis2s.data.datasets import Data, PathLike, checked_data, dataset_name
from minis2s.data.examples import encode_corpus, long_lines, without_long_pairs
from minis2s.data.reading import ReadOptions
from minis2s.data.text_kinds import suitable_tokenizer
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, checked, checked_path, flag, if_out_of_memory, wrong_type
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import SPECIALS
from minis2s.training import run_folder
from minis2s.training.recipe import Recipe, choose_preset, device_for, preset_recipe
from minis2s.training.run_folder import METRICS, Prepared, Saved
from minis2s.training.splits import Files, Splits, find_again, hold_out, summarize
from minis2s.training.step import Step
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator, fit_length_ratio, moved
from minis2s.translation.weight_files import BEST, LAST, as_translator, load

MAY_CHANGE_ON_RESUME = ("epochs", "max_steps", "patience", "lr", "clip", "graphs")
MAY_CHANGE_IN_A_MODEL = ("dropout", "dtype")  # its weights fit whatever these are
ONLY_FOR_A_NEW_MODEL = ("min_count", "subwords", "unigram_bias")

Options = dict[str, Any]  # only those that the user gave
Plan = tuple[Splits, Recipe, Vocabulary, Vocabulary]  # the source's vocabulary, and the target's


def train(
    data: Data,
    out: PathLike,
    *,
    valid: Data | None = None,
    preset: str | None = None,
    device: str = "cpu",
    resume: bool = False,
    start_from: PathLike | Translator | None = None,
    callback: Callable[[Step], object] | None = None,
    **options: Any,
) -> Translator:
    """Do what `minis2s train` does, and return the best model. It prints nothing, but it warns.

    `options` are the command's, with underscores: `batch_size=32, columns=["de", "en"]`.
    `start_from` is its `--from`. `callback` is called after each step with a `Step`, which has the
    loss, the model and the gradients.
    """
    if callback is not None and not callable(callback):
        raise wrong_type("callback", callback, "a function of one step")
    folder = checked_path("out", out)
    prepared = prepare(data, valid, preset, device, options, folder, resume, start_from)
    prepared.trainer.callback = callback
    with run_folder.writing_to(folder, prepared) as events:
        for _ in events:
            pass
    device = device_of(prepared.trainer.model.params.flat)
    del prepared  # the best model takes the memory of the one that was trained
    translator = load(folder, device)
    release_memory(array_module(translator.model.params.flat))
    return translator


@if_out_of_memory("the pairs do not fit, as training holds all of them: use fewer pairs")
def prepare(
    data: Data,
    valid: Data | None,
    preset: str | None,
    device: str,
    options: Options,
    folder: Path | None = None,
    resume: bool = False,
    start_from: PathLike | Translator | None = None,
) -> Prepared:
    """All that can be wrong with the input shows up here, before anything is written."""
    data = checked_data("data", data)
    own_validation = data if dataset_name(data) else None
    valid = own_validation if valid is None else checked_data("valid", valid)
    files = Files(data, valid, ReadOptions.take_from(options))
    choose_device(device)  # a missing GPU is reported before the data is read
    saved = run_folder.read_saved(folder) if folder and checked("resume", resume, bool) else None
    if folder and not saved and any((folder / name).exists() for name in (LAST, BEST, METRICS)):
        advice = "add --resume, or" if (folder / LAST).exists() else f"it has no {LAST}, so"
        raise InputError(f"{folder} already holds a run: {advice} choose another --out")

    trained: Translator | None
    if folder and saved:
        recipe = _resumed_recipe(saved, preset, options)
        preset, trained = saved.preset, load(folder / LAST)
        splits = find_again(files, saved.data, recipe.seed)
        source, target = trained.source_vocab, trained.target_vocab
        training_file = trained.training_file or splits.training.file
    else:
        trained = None if start_from is None else as_translator(start_from)
        like = trained.training_file if trained else None
        files = files._replace(reading=files.reading.after(like))
        # The recipe depends on the data, but a plainly bad option need not wait for a download.
        preset = choose_preset(preset, dataset_name(data), options)
        splits, recipe, source, target = _plan_new_run(files, preset, options, trained)
        training_file = splits.training.file or like
    training, examples = encode_corpus(splits.training, source, target)
    validation, held_out = encode_corpus(splits.validation, source, target)

    config = recipe.model_config(len(source), len(target))
    device, note = device_for(device, config, recipe, examples)
    with if_out_of_memory("the model does not fit: lower --hidden, --embedding or --layers"):
        if trained and saved:
            translator = moved(trained, device)
        else:
            model = Seq2Seq(config, seed=recipe.seed, device=device)
            translator = Translator(model, source, target, fit_length_ratio(examples))
            if trained:
                model.params.load(trained.model.params)
                translator.length_ratio = max(translator.length_ratio, trained.length_ratio)
            elif recipe.unigram_bias:
                model.params["decoder.fc_out.bias"] = examples.log_frequencies(len(target))
        translator.training_file = training_file
        trainer = Trainer(translator, recipe, examples, held_out)
        if folder and saved:
            run_folder.restore(folder, trainer, saved)
    notes, warnings = summarize(Splits(training, validation), trainer, bool(trained and not saved))
    return Prepared(trainer, preset, splits.record(), saved, [*notes, note], warnings)


def _plan_new_run(files: Files, preset: str, options: Options, trained: Translator | None) -> Plan:
    seed = checked("seed", options.get("seed", Recipe.seed), int)
    corpus, validation = files.load()

    # Long pairs are dropped before any pair is held out. But only the vocabularies can tell which
    # are long, and they come from the training pairs. So if there are any, we begin again.
    while True:
        splits = hold_out(corpus, seed) if validation is None else Splits(corpus, validation)
        recipe = preset_recipe(preset, dataset_name(files.data), splits.training)
        if trained:
            recipe = _recipe_from_model(trained, recipe, options)
            source, target = trained.source_vocab, trained.target_vocab
        else:
            recipe = recipe.with_options(options)
            source, target = _build_vocabularies(splits.training, recipe, preset)
        if validation or not (too_long := long_lines(corpus, source, target)):
            break
        corpus = without_long_pairs(corpus, too_long)
    recipe = replace(recipe, source_tokenizer=source.tokenizer, target_tokenizer=target.tokenizer)
    return splits, recipe, source, target


def _build_vocabularies(training: Corpus, recipe: Recipe, preset: str) -> Iterator[Vocabulary]:
    usual = "subword" if preset == "attention" else "word"  # for text that is made of sentences
    sources, targets = training.sources(), training.targets()
    for side, texts, others in (("source", sources, targets), ("target", targets, sources)):
        tokenizer = getattr(recipe, f"{side}_tokenizer") or suitable_tokenizer(texts, others, usual)
        if tokenizer == "subword":
            vocabulary = Vocabulary.learn(texts, recipe.lowercase, recipe.subwords)
        else:
            vocabulary = Vocabulary.build(texts, tokenizer, recipe.lowercase, recipe.min_count)
        if len(vocabulary) == len(SPECIALS):
            problem = f"no {side} token occurs {recipe.min_count} times, so the vocabulary is empty"
            raise InputError(f"{problem}: lower --min-count, or use --tokenizer char")
        yield replace(vocabulary, reverse=side == "source" and recipe.reverse_source)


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
    problems = _changes(kept, asdict(recipe), MAY_CHANGE_IN_A_MODEL)
    problems += [f"{flag(name)} has no effect" for name in ONLY_FOR_A_NEW_MODEL if name in options]
    if problems:
        raise InputError(f"--from keeps a model's weights and vocabularies: {'; '.join(problems)}")
    return recipe


def _resumed_recipe(saved: Saved, preset: str | None, options: Options) -> Recipe:
    """An option that is not given keeps its saved value, except `max_steps`, which is dropped."""
    recipe = replace(saved.recipe, max_steps=None).with_options(options)
    before = {"preset": saved.preset, **asdict(saved.recipe)}
    now = {"preset": preset or saved.preset, **asdict(recipe)}
    if changes := "; ".join(_changes(before, now, MAY_CHANGE_ON_RESUME)):
        raise InputError(f"cannot resume: {changes}. For a new run, choose another --out")
    return recipe


def _changes(before: Options, now: Options, allowed: Sequence[str]) -> list[str]:
    changed = [name for name in before if now[name] != before[name] and name not in allowed]
    return [f"{flag(name)} was {before[name]} and is now {now[name]}" for name in changed]
