"""`--from`: start a new run on other pairs, with a trained model's weights and vocabularies."""

from dataclasses import replace
from typing import Any

from minis2s.errors import InputError, flag
from minis2s.model.seq2seq import copy_model
from minis2s.training.recipe import Recipe
from minis2s.translation.translator import Translator

MAY_CHANGE = ("dropout", "dtype")  # the weights fit whatever these are
ONLY_FOR_A_NEW_MODEL = ("min_count", "subwords", "unigram_bias")


def recipe_for(trained: Translator, preset: Recipe, options: dict[str, Any]) -> Recipe:
    """The model's architecture and tokenizers, and the preset's way of training."""
    kept: dict[str, Any] = trained.model.config.architecture() | {
        "source_tokenizer": trained.source_vocab.tokenizer,
        "target_tokenizer": trained.target_vocab.tokenizer,
        "lowercase": trained.source_vocab.lowercase,
    }
    recipe = replace(preset, **kept).with_options(options)
    for name, value in kept.items():
        if getattr(recipe, name) != value and name not in MAY_CHANGE:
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


def copy_of(trained: Translator, recipe: Recipe, length_ratio: float, device: str) -> Translator:
    """The trained model with the recipe's dropout and precision. The original stays as it is."""
    model = copy_model(trained.model, device, dropout=recipe.dropout, dtype=recipe.dtype)
    return replace(trained, model=model, length_ratio=max(trained.length_ratio, length_ratio))
